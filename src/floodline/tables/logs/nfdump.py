"""Flow records as nfdump prints them."""

import polars as pl
from polars import col

from floodline.tables.logs.lines import nanoseconds, number
from floodline.tables.logs.records import protocol_number
from floodline.traffic.record import ACK, FIN, PSH, RST, SECOND, SYN, URG

FIELDS = ("ts", "te", "td", "tr", "pr", "sa", "da", "sp", "dp", "flg", "ipkt", "ibyt", "opkt", "obyt")
FIELDS += ("ra", "in", "exid", "it", "ic")

_LETTERS = {"U": URG, "A": ACK, "P": PSH, "R": RST, "S": SYN, "F": FIN}


def flows_of(cells: pl.DataFrame) -> pl.DataFrame:
    """From FIELDS as text. The counts are still scaled."""
    start, end, received = (pl.lit(nanoseconds(cells[name])) for name in ("ts", "te", "tr"))
    lettered = pl.sum_horizontal(
        col("flg").str.contains(letter, literal=True).cast(pl.Int64) * flag
        for letter, flag in _LETTERS.items()
    )
    in_hex = col("flg").str.extract(r"^0x(\w+)$").str.to_integer(base=16, strict=False)
    # An ICMP flow's destination port is "type.code", or 256 * type + code.
    dotted = col("dp").str.extract_groups(r"^(\d+)\.(\d+)$").struct
    flows = cells.lazy().select(
        start=start,
        duration=pl.coalesce((number(col("td")) * SECOND).round(), end - start).clip(0),
        received=received,
        source="sa",
        destination="da",
        source_port=number(col("sp")),
        destination_port=number(col("dp")),
        icmp_type=pl.coalesce(number(col("it")), number(dotted[0]), number(col("dp")) // 256),
        icmp_code=pl.coalesce(number(col("ic")), number(dotted[1]), number(col("dp")) % 256),
        protocol=protocol_number(col("pr")),
        fwd_packets=number(col("ipkt")),
        fwd_bytes=number(col("ibyt")),
        fwd_flags=pl.when(col("flg").is_not_null()).then(pl.coalesce(in_hex, lettered)),
        bwd_packets=number(col("opkt").fill_null("0")),
        bwd_bytes=number(col("obyt").fill_null("0")),
        exporter=pl.when(col("ra") != "0.0.0.0").then("ra"),
        interface=number(col("in")).cast(pl.UInt32, strict=False),
        exporter_id="exid",
    )
    return flows.collect()
