"""`floodline.incidents`: what a sensor has seen."""

from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from floodline.arguments import AnyPath, as_time, state_folder
from floodline.errors import InputError
from floodline.output_files import FileKind, check_output, whole_file
from floodline.store.database import FILE_NAME
from floodline.store.store import History, Store
from floodline.traffic.addresses import Network, parse_network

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
    after = None if since is None else as_time(since)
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
            check_output(Path(pcap), folder.glob(f"{FILE_NAME}*"), FileKind.PCAP)
            _save_sample(store, found.incidents[0].incident.id, Path(pcap))
    return found


def _save_sample(store: Store, incident_id: str, path: Path) -> None:
    if (sample := store.sample(incident_id)) is None:
        raise InputError(
            f"incident {incident_id} has no packet sample (flow records hold none); leave out --pcap"
        )
    with whole_file(path) as draft:
        draft.chmod(0o600)  # as private as the state that it comes from
        draft.write_bytes(sample)
