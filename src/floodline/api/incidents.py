"""`floodline.incidents`: what a sensor has seen."""

import re
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from floodline.api.arguments import AnyPath
from floodline.errors import InputError
from floodline.output import Kind, check_output, whole_file
from floodline.store.database import FILE_NAME
from floodline.store.place import default_state_folder
from floodline.store.store import History, Store
from floodline.traffic.addresses import Network, parse_network

_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MOST_NAMED = 5


def incidents(
    id: str | None = None,
    *,
    state: AnyPath | None = None,
    config: AnyPath | None = None,
    open: bool = False,
    since: str | datetime | timedelta | None = None,
    target: str | Network | None = None,
    limit: int | None = 50,
    pcap: AnyPath | None = None,
) -> History:
    """The incidents in a sensor's state, the newest first, and what it `observed`. It may be running.

    `id`, or a start of it that no other shares, picks one, and `pcap` names a file for its packet sample.
    The state is in the folder `state`, or else in the one that the settings file `config` names.
    `since` is a time (UTC unless it says) or an age such as "24h"; `target` matches what it overlaps.
    Raises `InputError` for a state that cannot be read, or an `id` that does not pick one incident.
    """
    if limit is not None and limit < 1:
        raise InputError(f"the limit must be at least 1, not {limit}")
    if pcap and id is None:
        raise InputError("a packet sample belongs to one incident: give its ID")
    if id is not None and not id.strip().isalnum():
        raise InputError(f"{id!r} is not an incident's ID. To search by address, use --target")
    folder = state_folder(state, config)
    after = None if since is None else moment(since)
    network = None if target is None else parse_network(target)
    with closing(Store(folder, writing=False)) as store:
        found = store.search(
            id_prefix=(id or "").strip().lower(),
            only_open=open,
            since=after,
            target=network,
            limit=limit if id is None else _MOST_NAMED,
        )
        if id is None:
            observed = store.observed(only_open=open, since=after, target=network, limit=limit)
            return replace(found, observed=observed)
        if not found.matching:
            among = " among those asked for" if open or since or target else ""
            raise InputError(f"{folder}: no incident's ID starts with {id!r}{among}")
        if found.matching > 1:
            some = ", ".join(kept.incident.id for kept in found.incidents)
            raise InputError(f"the IDs of {found.matching:,} incidents start with {id!r}, such as {some}")
        if pcap:
            check_output(Path(pcap), folder.glob(f"{FILE_NAME}*"), Kind.PCAP)
            _save_sample(store, found.incidents[0].incident.id, Path(pcap))
    return found


def state_folder(state: AnyPath | None, config: AnyPath | None) -> Path:
    if config and not state:
        from floodline.sensor.settings import load_settings

        state = load_settings(Path(config)).state
    return Path(state) if state else default_state_folder()


def parse_span(text: str) -> timedelta | None:
    """Such as "90s" or "24h"."""
    found = re.fullmatch(rf"(\d{{1,8}}(?:\.\d+)?) ?({'|'.join(_UNITS)})", text.strip())
    return timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else None


def moment(since: str | datetime | timedelta) -> datetime:
    try:
        if isinstance(since, str):
            age = parse_span(since)
            since = datetime.fromisoformat(since.strip().upper().removesuffix(" UTC")) if age is None else age
        if isinstance(since, timedelta):
            return datetime.now(UTC) - since
    except (ValueError, OverflowError):
        raise InputError(
            f"{str(since)!r} is not an age such as 30m, 24h or 7d, or a time such as 2025-03-01 14:00"
        ) from None
    return since if since.tzinfo else since.replace(tzinfo=UTC)


def _save_sample(store: Store, incident_id: str, path: Path) -> None:
    if (sample := store.sample(incident_id)) is None:
        raise InputError(
            f"incident {incident_id} has no packet sample (flow records hold none); leave out --pcap"
        )
    with whole_file(path) as draft:
        draft.chmod(0o600)  # as private as the state that it comes from
        draft.write_bytes(sample)
