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
Sampling = Annotated[int, typer.Option(metavar="N", help="The input holds one packet in N.")]
Protect = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CIDR",
        help="Judge only traffic to this address or prefix; can be repeated. Default: every destination.",
    ),
]
