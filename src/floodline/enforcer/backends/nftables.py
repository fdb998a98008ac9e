"""This machine's firewall, through `nft`, in a table of our own. Each change is one transaction."""

from collections.abc import Iterator, Mapping, Sequence

from floodline.config.nftables import NftablesSettings
from floodline.enforcer.backends.backend import BackendError, Installed
from floodline.enforcer.backends.nftables_layout import (
    EXCEPTION_SETS,
    HOOKS,
    KEEPER,
    Part,
    action_parts,
    exception_parts,
    hook_parts,
)
from floodline.enforcer.backends.nftables_listing import FAMILY, NAME, SEALS, SHARED, Listing, owner_of
from floodline.enforcer.backends.programs import run_program
from floodline.rules.languages import NFTABLES, InexpressibleError
from floodline.rules.nftables import block
from floodline.rules.rule import Action, Remedy
from floodline.traffic.addresses import Network

_TABLE = f"{FAMILY} {NAME}"


class Nftables:
    language = NFTABLES
    expires_by_itself = True

    def __init__(self, settings: NftablesSettings) -> None:
        self._settings = settings
        self.remedies = (Remedy.FILTER, Remedy.SYN_PROXY) if settings.syn_proxy else (Remedy.FILTER,)
        # Written with every change, since reloading the firewall can take the whole table away
        self._exceptions: dict[str, Part] = {}
        self._leased: set[int] = (
            set()
        )  # at the last reading, which saves each change from reading every lease

    def check(self, action: Action) -> None:
        self._parts(action)

    def install(self, action: Action) -> None:
        try:
            self._change(action.number, self._parts(action))
        except BackendError as error:
            if action.remedy is Remedy.SYN_PROXY:  # nft says only "No such file or directory"
                raise BackendError(f"no SYN proxy (it needs nft_synproxy in the kernel): {error}") from error
            raise

    def withdraw(self, number: int) -> None:
        self._change(number, {})

    def installed(self) -> dict[int, Installed]:
        listing = Listing()
        self._leased = set(filter(listing.is_leased, listing.numbers()))
        return {number: listing.state(number) for number in sorted(self._leased)}

    def spare(self, sources: Sequence[Network], hosts: Sequence[Network]) -> None:
        self._exceptions = exception_parts(sources, hosts)
        self._change(SHARED, {})

    def can_spare(self, action: Action) -> bool:
        return True

    def _parts(self, action: Action) -> dict[str, Part]:
        if action.remedy not in self.remedies:
            raise InexpressibleError(f"this nftables back end has no {action.remedy}")
        return action_parts(action, action.seconds_left(), self._settings)

    def _change(self, number: int, parts: Mapping[str, Part]) -> None:
        """Give an action these parts and no others, and clear away the actions that have expired."""
        before = Listing()
        others = {
            other for other in before.numbers() - {number} if other in self._leased or before.is_leased(other)
        }
        if not (others or parts or KEEPER in before.kinds):
            if before.exists:
                _run([f"delete table {_TABLE}"])
            return
        if before.is_dormant:  # the kernel refuses to wake a table and change its hooks at once
            _run([f"add table {_TABLE}"])

        kept = {name for name in before.kinds if owner_of(name) in others}
        if not self._exceptions:
            kept |= before.kinds.keys() & EXCEPTION_SETS
        wanted = {
            name: part
            for name, part in (self._exceptions or exception_parts((), ())).items()
            if name not in kept
        }
        wanted |= {**parts, **hook_parts({*kept, *parts})}
        seals = {before.seal(other) for other in others} & before.seals()
        _run([*_clearing(before, kept, wanted), *_declared(wanted)])

        after = Listing()
        seals |= {after.seal(SHARED), after.seal(number)}
        sealing = Part("set", ["type mark;", f"elements = {{ {', '.join(map(str, seals))} }}"])
        emptying = [f"add set {_TABLE} {SEALS} {{ type mark; }}", f"flush set {_TABLE} {SEALS}"]
        _run([*emptying, *_declared({SEALS: sealing})])


def _clearing(before: Listing, kept: set[str], wanted: Mapping[str, Part]) -> Iterator[str]:
    """Chains are emptied first, since nothing can be deleted while a rule refers to it."""
    changed = {name: kind for name, kind in before.kinds.items() if name not in kept}
    for name, kind in changed.items():
        is_rewritten = kind == "set" and name in wanted and not name.startswith(("tried", "aside"))
        if is_rewritten or (kind == "chain" and (name != KEEPER or name in wanted)):
            yield f"flush {kind} {_TABLE} {name}"
    is_sealed = before.is_sealed(SHARED)  # if not, a chain may be on the wrong hook
    for name, kind in changed.items():
        if name != KEEPER and (name not in wanted or (name in HOOKS and not is_sealed)):
            yield f"delete {kind} {_TABLE} {name}"


def _declared(parts: Mapping[str, Part]) -> list[str]:
    blocks = (block(f"{part.kind} {name}", part.lines) for name, part in parts.items())
    return block(f"table {_TABLE}", (line for lines in blocks for line in lines))


def _run(lines: Sequence[str]) -> None:
    run_program(["nft", "--file", "-"], text="\n".join(lines) + "\n")
