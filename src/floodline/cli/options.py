"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Captures = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="pcap or pcapng files (also .gz, .zst or .xz), folders of them, or - for standard input.",
    ),
]
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="pcap or pcapng captures, Zeek conn.log, Suricata EVE logs or flow tables (also .gz, .zst or "
        ".xz), folders of them, or - for a capture on standard input.",
    ),
]
Exports = Annotated[
    bool,
    typer.Option("--exports", help="Read the NetFlow, IPFIX and sFlow datagrams that the captures hold."),
]
Sampling = Annotated[
    int,
    typer.Option(metavar="N", help="The input holds one packet in N, unless an exporter states its rate."),
]
PerFile = Annotated[
    bool, typer.Option("--per-file", help="Meter each capture by itself, rather than all as one stream.")
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Spread the work over Ray: the head's HOST:PORT, or local."),
]
Protect = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CIDR",
        help="Judge only traffic to this address or prefix; can be repeated. Default: every destination.",
    ),
]
