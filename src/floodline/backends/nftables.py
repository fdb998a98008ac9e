"""This machine's firewall, through `nft`, in a table of our own. Each change is one transaction."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import Field

from floodline.backends.backend import Backend, BackendError, BackendSettings, Installed, run_program
from floodline.backends.nftables_layout import (
    EXCEPTION_SETS,
    HOOKS,
    KEEP_PROXIED,
    TablePart,
    action_parts,
    exception_parts,
    hook_parts,
)
from floodline.backends.nftables_listing import CHECKSUMS, FAMILY, NAME, SHARED, TableListing, owner_of
from floodline.rules.languages import NFTABLES, InexpressibleError
from floodline.rules.nftables import block
from floodline.rules.rule import Action, Remedy
from floodline.setting_types import WholeNumber
from floodline.traffic.addresses import Network

_TABLE = f"{FAMILY} {NAME}"


class NftablesSettings(BackendSettings):
    """Drops or limits packets in this machine's firewall, as a host or a router. Needs CAP_NET_ADMIN."""

    kind: Literal["nftables"] = Field("nftables", description="The kind of back end.")
    syn_proxy: bool = Field(
        True,
        description="Whether it may answer SYNs for a server. The server's replies must pass this machine.",
    )
    mtu: WholeNumber = Field(
        1500, ge=1280, le=65535, description="Of the servers' links, for the SYN proxy's segment size."
    )


class Nftables(Backend):
    settings_type = NftablesSettings
    language = NFTABLES
    can_spare = expires_by_itself = True

    def __init__(self, settings: NftablesSettings) -> None:
        self._settings = settings
        self.remedies = (Remedy.FILTER, Remedy.SYN_PROXY) if settings.syn_proxy else (Remedy.FILTER,)
        # Written with every change, since reloading the firewall can take the whole table away
        self._exceptions: dict[str, TablePart] = {}
        # As of the last `installed`, so that a change need not read every lease
        self._leased: set[int] = set()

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
        listing = TableListing()
        self._leased = set(filter(listing.is_leased, listing.numbers()))
        return {number: listing.state(number) for number in sorted(self._leased)}

    def spare(self, sources: Sequence[Network], hosts: Sequence[Network]) -> None:
        self._exceptions = exception_parts(sources, hosts)
        self._change(SHARED, {})

    def _parts(self, action: Action) -> dict[str, TablePart]:
        if action.remedy not in self.remedies:
            raise InexpressibleError(f"this nftables back end has no {action.remedy}")
        return action_parts(action, action.seconds_left(), self._settings.mtu)

    def _change(self, number: int, parts: Mapping[str, TablePart]) -> None:
        """Give an action these parts and no others, and clear away the actions that have expired."""
        before = TableListing()
        others = {
            other for other in before.numbers() - {number} if other in self._leased or before.is_leased(other)
        }
        if not (others or parts or KEEP_PROXIED in before.kinds):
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
        checksums = {before.checksum(other) for other in others} & before.checksums()
        _run([*_clearing(before, kept, wanted), *_declared(wanted)])

        after = TableListing()
        checksums |= {after.checksum(SHARED), after.checksum(number)}
        checksum_set = TablePart("set", ["type mark;", f"elements = {{ {', '.join(map(str, checksums))} }}"])
        emptying = [f"add set {_TABLE} {CHECKSUMS} {{ type mark; }}", f"flush set {_TABLE} {CHECKSUMS}"]
        _run([*emptying, *_declared({CHECKSUMS: checksum_set})])


def _clearing(before: TableListing, kept: set[str], wanted: Mapping[str, TablePart]) -> Iterator[str]:
    """Chains are emptied first, since nothing can be deleted while a rule refers to it."""
    changed = {name: kind for name, kind in before.kinds.items() if name not in kept}
    for name, kind in changed.items():
        is_rewritten = kind == "set" and name in wanted and not name.startswith(("tried", "aside"))
        if is_rewritten or (kind == "chain" and (name != KEEP_PROXIED or name in wanted)):
            yield f"flush {kind} {_TABLE} {name}"
    is_intact = before.is_intact(SHARED)  # if not, a chain may be on the wrong hook
    for name, kind in changed.items():
        if name != KEEP_PROXIED and (name not in wanted or (name in HOOKS and not is_intact)):
            yield f"delete {kind} {_TABLE} {name}"


def _declared(parts: Mapping[str, TablePart]) -> list[str]:
    blocks = (block(f"{part.kind} {name}", part.lines) for name, part in parts.items())
    return block(f"table {_TABLE}", (line for lines in blocks for line in lines))


def _run(lines: Sequence[str]) -> None:
    run_program(["nft", "--file", "-"], text="\n".join(lines) + "\n")
