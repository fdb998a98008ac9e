"""Zeek's conn.log, as TSV or JSON. Fields are found by name."""

from collections.abc import Callable, Iterator

import polars as pl
from polars import col

from floodline.tabular.cells import clean_text
from floodline.tabular.files import TableFile
from floodline.traffic.logs.format import Format, Reading
from floodline.traffic.logs.lines import (
    LineLayout,
    json_fields,
    line_blocks,
    nanoseconds,
    number,
    table_cells,
)
from floodline.traffic.logs.records import protocol_number
from floodline.traffic.record import ACK, FIN, GUESSED_FLAGS, ICMP, ICMPV6, PSH, RST, SECOND, SYN

_ENDS = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
_COUNTS = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")
_NEEDED = ("ts", *_ENDS, "proto", *_COUNTS)
_FIELDS = (*_NEEDED, "duration", "history", "conn_state", "ip_proto")
_TRANSPORTS = ["tcp", "udp", "icmp", "unknown_transport"]

_HEADER = r"(?i)id[._ -]?orig[._ -]?h"
_OF_CONNECTIONS = rb"(?i)orig[._ -]?pkts"
_LAYOUT = LineLayout("a Zeek log, but without these fields of conn.log", _HEADER, _FIELDS, _NEEDED)

# In `history`, the originator's letters are capitals.
_LETTERS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST, "i": FIN | RST}
_LETTERS |= {"q": SYN | FIN}
_INEXACT_LETTERS = "dfriq"
_LIKELY_HISTORIES = {
    **{"S0": "S", "S1": "ShADad", "SF": "ShADadFf", "REJ": "Sr", "S2": "ShADadF", "S3": "ShADadf"},
    **{"RSTO": "ShADadR", "RSTR": "ShADadr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf"},
    "OTH": "Aa",
}


def read_zeek_json(part: TableFile, reading: Reading) -> Iterator[pl.DataFrame]:
    spellings = {name: sorted({name, name.replace(".", "_")}) for name in _FIELDS}  # a setting of Zeek's
    for lines in line_blocks(part):
        yield _flows(json_fields(lines, spellings, reading.skipped))


def read_zeek_table(part: TableFile, reading: Reading) -> Iterator[pl.DataFrame]:
    for cells in table_cells(part, line_blocks(part), _LAYOUT, reading.skipped):
        yield _flows(cells)


def _flows(cells: pl.DataFrame) -> pl.DataFrame:
    cells = cells.lazy().select(clean_text(name).alias(name) for name in _FIELDS).collect()
    named = protocol_number(pl.when(col("proto").str.to_lowercase().is_in(_TRANSPORTS)).then("proto"))
    is_icmpv6 = (named == ICMP) & col("id.orig_h").str.contains(":", literal=True)
    protocol = pl.when(is_icmpv6).then(ICMPV6).otherwise(named)
    is_icmp = named == ICMP  # its type and code are given as the ports
    likely = col("conn_state").str.to_uppercase().replace_strict(_LIKELY_HISTORIES, default=None)
    history = pl.coalesce("history", likely)
    flows = cells.lazy().select(
        start=nanoseconds(cells["ts"], may_start_at_zero=True),
        duration=number(col("duration").fill_null("0")) * SECOND,
        source="id.orig_h",
        destination="id.resp_h",
        source_port=_port("id.orig_p"),
        destination_port=_port("id.resp_p"),
        icmp_type=pl.when(is_icmp).then(_port("id.orig_p")),
        icmp_code=pl.when(is_icmp).then(_port("id.resp_p")),
        protocol=pl.coalesce(number(col("ip_proto")).cast(pl.UInt8, strict=False), protocol),
        fwd_packets=number(col("orig_pkts")),
        fwd_bytes=number(col("orig_ip_bytes")),
        bwd_packets=number(col("resp_pkts")),
        bwd_bytes=number(col("resp_ip_bytes")),
        fwd_flags=_flags(history, str.upper),
        bwd_flags=_flags(history, str.lower),
        fwd_guessed=_guessed(str.upper),
        bwd_guessed=_guessed(str.lower),
    )
    return flows.collect()


def _guessed(case: Callable[[str], str]) -> pl.Expr:
    """Most letters leave PSH or ACK open."""
    is_open = col("history").str.contains(f"[{case(_INEXACT_LETTERS)}]").fill_null(value=True)
    return is_open * GUESSED_FLAGS


def _port(name: str) -> pl.Expr:
    return number(col(name)).fill_null(-1)  # Zeek always gives one


def _flags(history: pl.Expr, case: Callable[[str], str]) -> pl.Expr:
    flags = pl.lit(0)
    for letter, bits in _LETTERS.items():
        flags |= history.str.contains(case(letter), literal=True).cast(pl.Int32) * bits
    return flags


FORMATS = [
    Format("a Zeek conn.log", rf'{_HEADER}"\s*:'.encode(), read_zeek_json, _OF_CONNECTIONS),
    Format("a Zeek conn.log", _HEADER.encode(), read_zeek_table, _OF_CONNECTIONS),
]
