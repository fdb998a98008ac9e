"""`floodline incidents`"""

import json
import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

import floodline
from floodline.cli.notes import note
from floodline.errors import InputError

_NARROWEST, _WIDEST = 40, 100


def incidents(
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="Show this incident; the start of its ID will do.")
    ] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="The sensor's state folder.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Use the state folder that these settings name.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    only_open: Annotated[bool, typer.Option("--open", help="Only incidents that have not ended.")] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only those that lasted past 24h ago, 7d ago, or a time in UTC."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="CIDR", help="Only those whose target overlaps this.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=0, help="List the newest N; 0 lists all.")] = 50,
    summary: Annotated[
        bool, typer.Option("--summary", help="Print a short text to send to an upstream provider.")
    ] = False,
    pcap: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the incident's packet sample.")
    ] = None,
) -> None:
    """List the incidents that 'watch' has seen, or show one.

    \b
    Examples:
      floodline incidents --since 24h --target 192.0.2.0/24
      floodline incidents 3fa9
      floodline incidents 3fa9 --summary --pcap sample.pcap
    """
    from floodline.views import incidents as views

    if summary and as_json:
        raise InputError("choose --json or --summary")
    if summary and id is None:
        raise InputError("a summary is of one incident: give its ID")
    found = floodline.incidents(
        id,
        state=state,
        config=config,
        open=only_open,
        since=since,
        target=target,
        limit=limit or None,
        pcap=pcap,
    )
    width = max(shutil.get_terminal_size((120, 24)).columns, _NARROWEST)
    if as_json:
        document = views.kept_document(found.incidents[0]) if id else views.history_document(found)
        text = json.dumps(document, indent=2)
    elif summary:
        text = views.for_provider(found.incidents[0])
    else:
        text = views.in_detail(found.incidents[0], min(width, _WIDEST)) if id else views.listing(found, width)
    typer.echo(text, color=False if os.environ.get("NO_COLOR") else None)
    if found.matching > len(found.incidents):
        note(f"These are the newest {len(found.incidents):,} of {found.matching:,}; --limit 0 lists all.")
    if pcap:
        note(f"Wrote the packet sample to {pcap}")
