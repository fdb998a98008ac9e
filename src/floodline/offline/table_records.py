"""Reads a flow table that has addresses and times as flow records, so that `detect` can judge it."""

from collections.abc import Iterator

import polars as pl
from polars import col

from floodline.errors import InputError
from floodline.measure.flow_schema import FLOW_FAMILY
from floodline.tables.dialects.dialect import ADDRESSES, PORTS, TIME
from floodline.tables.flow_table import FlowTable
from floodline.tabular.blocks import CUT_ROWS
from floodline.traffic.logs.format import Reading
from floodline.traffic.logs.records import SIDES, protocol_number
from floodline.traffic.record import (
    ACK,
    FIN,
    GUESSED_FLAGS,
    GUESSED_LENGTH,
    MICROSECOND,
    MILLISECOND,
    PSH,
    RST,
    SECOND,
    SYN,
    TCP,
)
from floodline.traffic.services import DATAGRAM_HEADER, IPV4_HEADER, IPV6_HEADER, TCP_HEADER

_LONGEST_TCP_HEADER = 60
_ALL_GUESSED = {f"{side}_guessed": pl.lit(GUESSED_FLAGS | GUESSED_LENGTH) for side in SIDES}


def read_table(table: FlowTable, reading: Reading) -> Iterator[pl.DataFrame]:
    layouts = {FLOW_FAMILY: _cic, "nf": _netflow, "unsw-nb15": _unsw}
    where = f"{table.files[0]}: a table of {table.dialects[0]}"
    if not all(map(table.has, ADDRESSES)):
        raise InputError(
            f"{where} without addresses, so it names no target; 'floodline score' judges its rows"
        )
    if table.family not in layouts:
        raise InputError(
            f"{where}, whose counts cannot be read as traffic; 'floodline score' judges its rows"
        )
    columns = {name: col(name) for name in (*ADDRESSES, *PORTS)} | {"start": col(TIME).dt.epoch("ns")}
    columns |= layouts[table.family](table)
    needed = sorted({name for column in columns.values() for name in column.meta.root_names()})
    for frame in table.batches(needed):
        yield frame.cast({pl.Float32: pl.Float64}).select(**columns)
    reading.skipped[CUT_ROWS] += table.faults.get(CUT_ROWS, 0)


def _cic(table: FlowTable) -> dict[str, pl.Expr]:
    columns = {"duration": col("duration").fill_null(0) * MICROSECOND, "protocol": col("protocol")}
    columns |= {name: col(name) for name in ("icmp_type", "icmp_code") if table.has(name)}
    ip_header = (
        pl.when(col("source").str.contains(":", literal=True)).then(IPV6_HEADER).otherwise(IPV4_HEADER)
    )
    for side in SIDES:
        packets, stated = col(f"{side}_packets"), _or_zero(table, f"{side}_header_bytes")
        headers = (
            pl.when(col("protocol") != TCP)
            .then(DATAGRAM_HEADER * packets)
            .when(
                (stated / packets).is_between(TCP_HEADER, _LONGEST_TCP_HEADER)
            )  # some releases have garbage
            .then(stated)
            .otherwise(TCP_HEADER * packets)
        )
        columns[f"{side}_packets"] = packets
        columns[f"{side}_bytes"] = col(f"{side}_bytes") + headers + ip_header * packets
    return columns | _cic_flags(table) | _ALL_GUESSED


def _cic_flags(table: FlowTable) -> dict[str, pl.Expr]:
    """The table counts both sides' flags together, or in older releases only the first packet's."""
    counts_all = table.dialects == ("floodline flows",) or not table.has("first_ack")

    def counted(name: str) -> pl.Expr:
        return _or_zero(table, f"{name}_count") if counts_all else pl.lit(0)

    def first(flag: str) -> pl.Expr:
        return _or_zero(table, f"first_{flag}") > 0

    sent, got = col("fwd_bytes") > 0, col("bwd_bytes") > 0
    opens = first("syn") & ~first("ack")
    is_listening = _or_zero(table, "bwd_first_window") > 0  # a reset has no window
    went_on = is_listening & (col("fwd_packets") > 2)
    acknowledges = counted("ack") > col("bwd_packets") if counts_all else went_on
    resets, is_reset = first("rst") | (counted("fwd_rst") > 0), counted("bwd_rst") > 0
    is_reset |= opens & ~(counts_all | is_listening | got)
    acknowledges |= first("ack") | got | ~(opens | resets | first("fin"))
    ends = first("fin") | ((counted("fin") > 0) & acknowledges)
    accepts = opens & (acknowledges | ~is_reset)
    return {
        "fwd_flags": _flags({SYN: first("syn"), ACK: acknowledges, PSH: sent, FIN: ends, RST: resets}),
        "bwd_flags": _flags({SYN: accepts, PSH: got, FIN: counted("fin") > 1, RST: is_reset}) | ACK,
    }


def _netflow(table: FlowTable) -> dict[str, pl.Expr]:
    return {
        "duration": col("flow_duration_milliseconds") * MILLISECOND,
        "protocol": col("protocol"),
        "fwd_packets": col("in_pkts"),
        "fwd_bytes": col("in_bytes"),
        "fwd_flags": col("client_tcp_flags" if table.has("client_tcp_flags") else "tcp_flags"),
        "bwd_packets": col("out_pkts"),
        "bwd_bytes": col("out_bytes"),
        "bwd_flags": col("server_tcp_flags" if table.has("server_tcp_flags") else "tcp_flags"),
    }


def _unsw(_: FlowTable) -> dict[str, pl.Expr]:
    state, opened = col("state"), col("tcprtt") > 0
    flags = _flags(
        {SYN: opened | (state == "req"), ACK: state != "req", FIN: state == "fin", RST: state == "rst"}
    )
    return {
        "duration": col("dur") * SECOND,
        "protocol": protocol_number(col("proto")),
        "fwd_packets": col("spkts"),
        "fwd_bytes": col("sbytes"),
        "bwd_packets": col("dpkts"),
        "bwd_bytes": col("dbytes"),
        **{f"{side}_flags": flags for side in SIDES},
        **_ALL_GUESSED,
    }


def _or_zero(table: FlowTable, name: str) -> pl.Expr:
    return col(name).fill_null(0) if table.has(name) else pl.lit(0)


def _flags(conditions: dict[int, pl.Expr]) -> pl.Expr:
    return pl.sum_horizontal(holds.cast(pl.Int32) * flag for flag, holds in conditions.items())
