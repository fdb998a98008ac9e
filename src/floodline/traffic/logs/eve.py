"""The `flow` and `netflow` events of Suricata's EVE log."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from polars import col

from floodline.tabular.files import TableFile
from floodline.traffic.logs.format import UNREADABLE, Format, Reading
from floodline.traffic.logs.lines import json_cells, line_blocks, nanoseconds, number
from floodline.traffic.logs.records import protocol_number
from floodline.traffic.record import ACK, GUESSED_FLAGS, GUESSED_LENGTH
from floodline.traffic.services import ETHERNET_HEADER

_OTHER_EVENTS, _REPEATS = "events other than flows", "netflow events that repeat flow events"


def _texts(names: str) -> dict[str, type[pl.String]]:
    return dict.fromkeys(names.split(), pl.String)


_SCHEMA = {
    **_texts("event_type src_ip src_port dest_ip dest_port proto icmp_type icmp_code"),
    "flow": pl.Struct(_texts("start end pkts_toserver pkts_toclient bytes_toserver bytes_toclient")),
    "netflow": pl.Struct(_texts("start end pkts bytes")),
    "tcp": pl.Struct(_texts("tcp_flags tcp_flags_ts tcp_flags_tc")),
}


def read_eve(part: TableFile, reading: Reading) -> Iterator[pl.DataFrame]:
    """With both kinds of event switched on, every flow is there twice, and the `flow` events are read."""
    kind, skipped = "netflow", reading.skipped
    for lines in line_blocks(part):
        events = json_cells(lines, _SCHEMA, skipped)
        kinds = Counter(dict(events["event_type"].value_counts().iter_rows()))
        if kinds["flow"]:
            kind = "flow"
        skipped[UNREADABLE] += kinds.pop(None, 0)
        skipped[_OTHER_EVENTS] += kinds.total() - kinds["flow"] - kinds["netflow"]
        skipped[_REPEATS] += kinds["netflow"] * (kind == "flow")
        yield _flows(events.filter(col("event_type") == kind).unnest(kind, "tcp"), kind)


def _flows(events: pl.DataFrame, kind: str) -> pl.DataFrame:
    start = nanoseconds(events["start"])
    if kind == "flow":
        sides = _side("fwd", "_toserver", "_ts") | _side("bwd", "_toclient", "_tc")
    else:
        sides = _side("fwd", "", "")
    return events.select(
        start=start,
        duration=(nanoseconds(events["end"]) - start).clip(0),
        source="src_ip",
        destination="dest_ip",
        source_port=number(col("src_port")),
        destination_port=number(col("dest_port")),
        protocol=protocol_number(col("proto")),
        icmp_type=number(col("icmp_type")),
        icmp_code=number(col("icmp_code")),
        **sides,
    )


def _side(side: str, counts: str, flags: str) -> dict[str, pl.Expr]:
    packets = number(col(f"pkts{counts}"))
    seen = col(f"tcp_flags{flags}").str.to_integer(base=16, strict=False)
    return {
        f"{side}_packets": packets,
        f"{side}_bytes": (number(col(f"bytes{counts}")) - ETHERNET_HEADER * packets).clip(0),
        f"{side}_flags": seen.replace(0, ACK),  # it notes no flags unless it saw the connection open
        # It counts whole frames, with any tags and padding.
        f"{side}_guessed": seen.eq_missing(0) * GUESSED_FLAGS + GUESSED_LENGTH,
    }


FORMATS = [Format("a Suricata EVE log", rb'"event_type"\s*:', read_eve)]
