"""The table of the nftables back end, as the kernel has it.

nft lists rules in other words than it was given. So each change is read back, and a checksum of what was read
goes into a set in the table. Any process can then see whether something has been altered.

A SYN proxy's `tried` set holds up to 65,535 elements, which take seconds to list. They are never asked for.
"""

import json
import re
import zlib
from collections import defaultdict
from typing import Any

from floodline.backends.backend import BackendError, Installed, require_version, run_program
from floodline.backends.nftables_layout import EXCEPTION_SETS, HOOKS, KEEP_PROXIED

FAMILY, NAME = "inet", "floodline"
CHECKSUMS = "seals"
SHARED = 0  # the owner of the parts that belong to no action

_OF_AN_ACTION = re.compile(r"(?:lease|matched|match|verdict|proxy|cookie|tried|aside)_([1-9][0-9]*)")
_LOWEST_VERSION = (1, 0, 6)
# By kind, the fields that the checksum covers. nft also lists counts, and new versions add more.
_CHECKED_FIELDS = {
    "chain": ("type", "hook", "prio", "policy"),
    "rule": ("expr",),
    "set": ("type", "flags", "size", "timeout"),
    "counter": (),
}


def owner_of(name: str) -> int | None:
    """None for what this back end does not make."""
    if found := _OF_AN_ACTION.fullmatch(name):
        return int(found[1])
    return SHARED if name in (*HOOKS, *EXCEPTION_SETS, KEEP_PROXIED) else None


class TableListing:
    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}  # of our parts, by name
        self._named: dict[str, dict[str, Any]] = defaultdict(dict)
        self._owned: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._members: dict[str, list[Any]] = {}  # of the sets that have been read
        self.exists = self.is_dormant = False
        # Version 1.0.6 fetches every element for a terse listing of a table, but none for one of a family.
        for kind, fields in _listed("--terse", "list", "ruleset", FAMILY):
            if kind == "table" and fields["name"] == NAME:
                self.exists, self.is_dormant = True, "flags" in fields
            elif kind in _CHECKED_FIELDS and fields["table"] == NAME:
                self._add(kind, fields)

    def numbers(self) -> set[int]:
        """Of the actions that have parts here, expired or not."""
        return self._owned.keys() - {SHARED}

    def is_leased(self, number: int) -> bool:
        return bool(self._elements(f"lease_{number}"))

    def state(self, number: int) -> Installed:
        expires = all(isinstance(element, dict) for element in self._elements(f"lease_{number}"))
        is_whole = expires and self.is_intact(number) and self.is_intact(SHARED) and not self.is_dormant
        return Installed(
            is_enforced=is_whole and not self._elements(f"aside_{number}"),
            packets=self._named[f"matched_{number}"].get("packets"),
            is_whole=is_whole,
        )

    def checksum(self, owner: int) -> int:
        by_name = sorted(self._owned.get(owner, ()), key=lambda pair: pair[0])  # rules keep their order
        exceptions = [self._elements(name) for name in EXCEPTION_SETS if owner == SHARED]
        return zlib.crc32(json.dumps([by_name, exceptions], sort_keys=True).encode())

    def checksums(self) -> set[int]:
        return set(self._elements(CHECKSUMS))

    def is_intact(self, owner: int) -> bool:
        return self.checksum(owner) in self.checksums()

    def _elements(self, name: str) -> list[Any]:
        if "type" not in self._named.get(name, ()):  # there is no such set
            return []
        if name not in self._members:
            # One listing of the table is quicker than one of each set, unless a proxy has filled it.
            has_proxy = any(part.startswith("tried") for part in self.kinds)
            scope = ("set", FAMILY, NAME, name) if has_proxy else ("table", FAMILY, NAME)
            for kind, fields in _listed("list", *scope):
                if kind == "set":
                    self._members[fields["name"]] = fields.get("elem", [])
        return self._members.get(name, [])

    def _add(self, kind: str, fields: dict[str, Any]) -> None:
        name = fields["chain" if kind == "rule" else "name"]
        if kind != "rule":
            self._named[name] = fields
        if (owner := owner_of(name)) is None:
            return
        self.kinds.setdefault(name, kind)
        lasting = [kind, *map(fields.get, _CHECKED_FIELDS[kind])]
        self._owned[owner].append((name, json.dumps(lasting, sort_keys=True)))


def _listed(*words: str) -> list[tuple[str, dict[str, Any]]]:
    """The kind and the fields of each object."""
    require_version("nft", _LOWEST_VERSION)
    try:
        entries = json.loads(run_program(["nft", "--json", *words]))["nftables"]
        return [pair for entry in entries for pair in entry.items()]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BackendError(f"nft: its listing cannot be read: {error}") from error
