"""The table of the nftables back end, as the kernel has it.

nft lists rules in other words than it was given. So each change is read back, and a checksum of what was read
goes into the table as a seal. Any process can then tell whether something has been altered.
"""

import json
import re
import zlib
from collections import defaultdict
from typing import Any

from floodline.respond.backends.backend import BackendError, Installed
from floodline.respond.backends.nftables_layout import EXCEPTION_SETS, HOOKS, KEEPER
from floodline.respond.backends.programs import run_program

FAMILY, NAME = "inet", "floodline"
SEALS = "seals"
SHARED = 0  # the owner of the parts that belong to no action

_OF_AN_ACTION = re.compile(r"(?:lease|matched|match|verdict|proxy|cookie|tried|aside)_([1-9][0-9]*)")
_CHANGING = ("handle", "packets", "bytes")


def owner_of(name: str) -> int | None:
    """None for what this back end does not make."""
    if found := _OF_AN_ACTION.fullmatch(name):
        return int(found[1])
    return SHARED if name in (*HOOKS, *EXCEPTION_SETS, KEEPER) else None


class Listing:
    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}  # of our parts, by name
        self._named: dict[str, dict[str, Any]] = defaultdict(dict)
        self._owned: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self.exists = self.is_dormant = False
        for entry in _entries():
            [(kind, fields)] = entry.items()
            if kind == "table":
                self.exists, self.is_dormant = True, "flags" in fields
            elif kind in ("chain", "rule", "set", "counter"):
                self._note(kind, fields)

    def numbers(self) -> set[int]:
        """Of the actions whose leases have not run out."""
        return {number for number in self._owned if self._elements(f"lease_{number}")}

    def state(self, number: int) -> Installed:
        is_whole = self.is_sealed(number) and self.is_sealed(SHARED) and not self.is_dormant
        return Installed(
            is_enforced=is_whole and not self._elements(f"aside_{number}"),
            packets=self._named[f"matched_{number}"].get("packets"),
            is_whole=is_whole,
        )

    def seal(self, owner: int) -> int:
        by_name = sorted(self._owned.get(owner, ()), key=lambda each: each[0])  # rules keep their order
        return zlib.crc32(repr(by_name).encode())

    def seals(self) -> set[int]:
        return set(self._elements(SEALS))

    def is_sealed(self, owner: int) -> bool:
        return self.seal(owner) in self.seals()

    def _elements(self, name: str) -> list[Any]:
        return list(self._named[name].get("elem", ()))

    def _note(self, kind: str, fields: dict[str, Any]) -> None:
        name = fields["chain" if kind == "rule" else "name"]
        if kind != "rule":
            self._named[name] = fields
        if (owner := owner_of(name)) is None:
            return
        self.kinds.setdefault(name, kind)
        lasting = {key: value for key, value in fields.items() if key not in _CHANGING}
        if owner != SHARED and (elements := lasting.pop("elem", None)) and name.startswith("lease"):
            lasting["expires"] = all(isinstance(each, dict) for each in elements)  # else it has no timeout
        self._owned[owner].append((name, json.dumps(lasting, sort_keys=True)))


def _entries() -> list[dict[str, Any]]:
    try:
        return _listed("table", FAMILY, NAME)
    except BackendError:
        if any(entry.get("table", {}).get("name") == NAME for entry in _listed("tables", FAMILY)):
            raise
        return []


def _listed(*what: str) -> list[dict[str, Any]]:
    try:
        return list(json.loads(run_program(["nft", "--json", "list", *what]))["nftables"])
    except ValueError as error:
        raise BackendError(f"nft: its listing cannot be read: {error}") from error
