"""`floodline.ledger`: looking at an enforcer's rules, and asking it for changes."""

import getpass
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from floodline.api.arguments import AnyPath
from floodline.api.incidents import state_folder
from floodline.errors import InputError
from floodline.rules.action import Remedy
from floodline.rules.rule import Ranges, Rule
from floodline.store.database import StoreError, is_left
from floodline.store.emergency import EmergencyStop
from floodline.store.entries import Entry, State
from floodline.store.ledger import ENFORCER, Ledger, ledger_folder
from floodline.traffic import record
from floodline.traffic.addresses import Network, parse_network

_ANSWER_SECONDS = 5
_EMERGENCY_SECONDS = 30
_PROTOCOLS = {"tcp": record.TCP, "udp": record.UDP, "gre": record.GRE, "icmpv6": record.ICMPV6}


@contextmanager
def ledger(
    *, state: AnyPath | None = None, config: AnyPath | None = None, writing: bool = True
) -> Iterator[Ledger]:
    """The rules in a sensor's state: the folder `state`, or else the one that `config` names.

    The sensor and the enforcer may be running. Raises `InputError` if there is no such state.
    """
    folder = state_folder(state, config)
    if writing:
        Ledger(folder, writing=False).close()  # a mistyped folder must not become a new state
    with closing(Ledger(folder, writing=writing)) as opened:
        yield opened


def withdraw_unrecorded(cause: StoreError, *, state: AnyPath | None, config: AnyPath | None) -> None:
    """Get every rule out though the ledger cannot be written. Raises `InputError` unless they have gone."""
    from floodline.api.enforce import withdraw_routes

    folder = ledger_folder(state_folder(state, config))
    if not os.path.lexists(folder / f"{ENFORCER}.lock"):  # a mistyped folder, or one that we may not use
        raise cause
    emergency = EmergencyStop(folder)
    try:
        emergency.ask()
    except OSError:
        raise cause from None
    if is_left(folder, ENFORCER):
        if not config:
            raise InputError(f"{cause}. No enforcer is running: give --config to reach the back ends")
        withdraw_routes(config, and_rules=True)
        return
    deadline = time.monotonic() + _EMERGENCY_SECONDS
    while emergency.asked_at and not emergency.is_done:
        if time.monotonic() > deadline:
            raise InputError(
                f"{cause}. The enforcer was asked to withdraw every rule, but has not done so yet"
            )
        time.sleep(0.03)


def operator() -> str:
    """A name for the audit log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def add_by_hand(
    book: Ledger, rule: Rule, remedy: Remedy, seconds: float, who: str, backend: str | None = None
) -> list[int]:
    """At each back end that has the remedy, or at one. The enforcer's guards still decide."""
    offers = book.enforcer_status().remedies
    if not offers:
        raise InputError("no enforcer has run on this state: start 'floodline enforce' first")
    if backend and backend not in offers:
        raise InputError(f"there is no back end {backend!r}; there is {', '.join(offers)}")
    names = [name for name, remedies in offers.items() if remedy in remedies and backend in (None, name)]
    if not names:
        raise InputError(f"{f'{backend} lacks' if backend else 'no back end has'} the remedy {remedy}")
    expires, why = time.time() + seconds, f"added by {who}"
    return book.add(
        [
            Entry(backend=name, remedy=remedy, rule=rule, expires=expires, approved_by=who, why=why)
            for name in names
        ],
        who,
    )


def answered(book: Ledger, numbers: Iterable[int]) -> list[Entry]:
    """The entries, once a running enforcer has dealt with them or has had a few seconds to."""
    numbers, deadline = list(numbers), time.monotonic() + _ANSWER_SECONDS
    while True:
        entries = [book.entry(number) for number in numbers]
        is_open = any(entry.state in (State.PENDING, State.WITHDRAWING) for entry in entries)
        if not is_open or time.monotonic() > deadline or not book.enforcer_status().is_running:
            return entries
        time.sleep(0.03)


def written_rule(
    destination: str,
    *,
    protocol: str | None = None,
    sources: Iterable[str] = (),
    source_ports: str | None = None,
    ports: str | None = None,
    lengths: str | None = None,
    syn: bool = False,
    fragments: bool = False,
    limit_pps: int | None = None,
) -> Rule:
    """From what a person types. Ports and lengths are like "53,1000-2000"."""
    target = _exact_prefix(destination)
    senders = tuple(map(_exact_prefix, sources))
    number = _protocol(protocol, target.version) if protocol else record.TCP if syn else None
    checks: dict[str, Any] = {
        "the sources and the destination must be of one IP version": any(
            s.version != target.version for s in senders
        ),
        "ports need --protocol tcp or udp": (source_ports or ports)
        and number not in (record.TCP, record.UDP),
        "only TCP has SYNs": syn and number != record.TCP,
        "later fragments have no ports or flags": fragments and (source_ports or ports or syn),
    }
    if fault := next((fault for fault, is_so in checks.items() if is_so), None):
        raise InputError(fault)
    return Rule(
        destination=target,
        sources=senders,
        protocol=number,
        source_ports=_ranges(source_ports),
        destination_ports=_ranges(ports),
        lengths=_ranges(lengths),
        flags_set=record.SYN * syn,
        flags_clear=record.ACK * syn,
        fragment="any" if fragments else None,
        limit_pps=limit_pps,
    )


def _exact_prefix(text: str) -> Network:
    prefix = parse_network(text)
    if (host := parse_network(text.partition("/")[0])).network_address != prefix.network_address:
        raise InputError(f"{text} could mean the host {host.network_address} or all of {prefix}: write one")
    return prefix


def _protocol(text: str, version: int) -> int:
    names = {**_PROTOCOLS, "icmp": record.ICMP if version == 4 else record.ICMPV6}
    numbers = {str(number): number for number in range(256)}
    if (number := (names | numbers).get(text.strip().lower())) is None:
        raise InputError(f"{text!r} is not a protocol: give {', '.join(names)} or a number up to 255")
    return number


def _ranges(text: str | None) -> Ranges:
    if text is None:
        return ()
    try:
        ends = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError:
        ends = []
    if not ends or not all(0 <= each[0] <= each[-1] <= 0xFFFF for each in ends):
        raise InputError(f"{text!r} is not a list such as 53,1000-2000, of numbers up to 65535")
    return tuple((each[0], each[-1]) for each in ends)
