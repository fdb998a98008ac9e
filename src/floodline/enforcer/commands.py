"""`floodline.ledger`: looking at an enforcer's rules, and asking it for changes."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from floodline.arguments import AnyPath, state_folder
from floodline.errors import InputError
from floodline.rules.rule import Remedy, Rule
from floodline.store.database import StoreError, is_left
from floodline.store.emergency import EmergencyStop
from floodline.store.entries import Entry, State
from floodline.store.ledger import ENFORCER, Ledger, ledger_folder

_ANSWER_SECONDS = 5
_EMERGENCY_SECONDS = 30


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
    from floodline.enforcer.service import withdraw_routes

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
