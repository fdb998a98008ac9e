"""Zeek's conn.log, as TSV or JSON. Fields are found by name."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import polars as pl
from polars import col

from floodline.errors import InputError
from floodline.tables.cells import clean_text
from floodline.tables.dialects.dialect import key
from floodline.tables.files import Part
from floodline.tables.header import possible_headers
from floodline.tables.logs.lines import json_cells, line_blocks, nanoseconds, number
from floodline.tables.logs.records import UNREADABLE, protocol_number
from floodline.traffic.record import ACK, FIN, ICMP, ICMPV6, PSH, RST, SECOND, SYN

_ENDS = ("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p")
_COUNTS = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")
_NEEDED = ("ts", *_ENDS, "proto", *_COUNTS)
_FIELDS = (*_NEEDED, "duration", "history", "conn_state", "ip_proto")
_TRANSPORTS = ["tcp", "udp", "icmp", "unknown_transport"]

HEADER_MARK = r"(?i)id[._ -]?orig[._ -]?h"

# In `history`, the originator's letters are capitals.
_LETTERS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST, "i": FIN | RST}
_LETTERS |= {"q": SYN | FIN}
_LIKELY_HISTORIES = {
    **{"S0": "S", "S1": "ShADad", "SF": "ShADadFf", "REJ": "Sr", "S2": "ShADadF", "S3": "ShADadf"},
    **{"RSTO": "ShADadR", "RSTR": "ShADadr", "RSTOS0": "SR", "RSTRH": "hr", "SH": "SF", "SHR": "hf"},
    "OTH": "Aa",
}


def read_zeek_json(part: Part, skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    spellings = {name: sorted({name, name.replace(".", "_")}) for name in _FIELDS}  # a setting of Zeek's
    schema = {spelling: pl.String for each in spellings.values() for spelling in each}
    for lines in line_blocks(part):
        cells = json_cells(lines, schema, skipped)
        yield _flows(cells.select(pl.coalesce(each).alias(name) for name, each in spellings.items()))


def read_zeek_table(part: Part, skipped: Counter[str]) -> Iterator[pl.DataFrame]:
    """Logs that were joined end to end may each have fields of their own."""
    names: list[str] = []
    separator = "\t"
    for lines in line_blocks(part):
        headers = lines.str.contains(HEADER_MARK).arg_true().to_list()
        for header, end in zip([-1, *headers], [*headers, len(lines)], strict=True):
            if header >= 0:
                names, separator = _read_header(part, lines[header])
            rows = lines[header + 1 : end]
            rows = rows.filter(~rows.str.contains(r'^[\s"\ufeff]*#(?:[^A-Z]|$)'))  # "#REF!" is no comment
            if names and len(rows):
                yield _flows(_cells(rows, names, separator, skipped))


def _read_header(part: Part, line: str) -> tuple[list[str], str]:
    header = max(possible_headers(io.StringIO(line)), key=lambda header: len(header.names))
    names = [*map(key, header.names)]
    if "fields" in names[:1]:
        del names[0]
    while names and not names[-1]:
        names.pop()
    if missing := [name for name in _NEEDED if key(name) not in names]:
        raise InputError(f"{part}: a Zeek log, but without these fields of conn.log: {', '.join(missing)}")
    if repeated := [name for name in _FIELDS if names.count(key(name)) > 1]:
        raise InputError(f"{part}: more than one field is named {repeated[0]}")
    return names, header.separator


def _cells(rows: pl.Series, names: list[str], separator: str, skipped: Counter[str]) -> pl.DataFrame:
    if rows.str.contains('"', literal=True).any():
        rows, separator = pl.Series(_unquoted(rows, separator), dtype=pl.String), "\t"
    cells = rows.str.split(separator)
    surplus = cells.list.slice(len(names)).list.join("").str.strip_chars()
    whole = cells.filter((cells.list.len() >= len(names)) & (surplus == ""))
    skipped[UNREADABLE] += len(cells) - len(whole)
    return whole.to_frame("cells").select(
        (
            col("cells").list.get(names.index(key(name))) if key(name) in names else pl.lit(None, pl.String)
        ).alias(name)
        for name in _FIELDS
    )


def _unquoted(rows: Iterable[str], separator: str) -> list[str]:
    """Line by line, so that an open quote spoils no other."""
    return ["\t".join(next(csv.reader([row[: csv.field_size_limit()]], delimiter=separator))) for row in rows]


def _flows(cells: pl.DataFrame) -> pl.DataFrame:
    cells = cells.lazy().select(clean_text(name).alias(name) for name in _FIELDS).collect()
    named = protocol_number(pl.when(col("proto").str.to_lowercase().is_in(_TRANSPORTS)).then("proto"))
    is_icmpv6 = (named == ICMP) & col("id.orig_h").str.contains(":", literal=True)
    protocol = pl.when(is_icmpv6).then(ICMPV6).otherwise(named)
    is_icmp = named == ICMP  # its type and code are given as the ports
    likely = col("conn_state").str.to_uppercase().replace_strict(_LIKELY_HISTORIES, default=None)
    history = pl.coalesce("history", likely)
    flows = cells.lazy().select(
        start=nanoseconds(cells["ts"]),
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
    )
    return flows.collect()


def _port(name: str) -> pl.Expr:
    return number(col(name)).fill_null(-1)  # Zeek always gives one


def _flags(history: pl.Expr, case: Callable[[str], str]) -> pl.Expr:
    flags = pl.lit(0)
    for letter, bits in _LETTERS.items():
        flags |= history.str.contains(case(letter), literal=True).cast(pl.Int32) * bits
    return flags
