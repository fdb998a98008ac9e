"""Captures of export datagrams. Each arrives when it was captured."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from floodline.errors import InputError, raise_together
from floodline.read_ahead import Progress
from floodline.traffic.captures import read_captures
from floodline.traffic.exports.answers import WaitingAnswers
from floodline.traffic.exports.decoder import Decoded, ExportDecoder
from floodline.traffic.exports.state import DATAGRAM, NEVER
from floodline.traffic.record import PACKET, UDP, UNFRAGMENTED, Batch, InputSummary, Rows

_DATAGRAMS_AT_ONCE = 1024
_REASONS = {"malformed_version": "not-an-export", "malformed_header": "malformed-export"}


def read_exports(
    paths: Sequence[str | os.PathLike[str]],
    summary: InputSummary,
    decoder: ExportDecoder,
    progress: Progress | None = None,
) -> Iterator[Decoded]:
    """`summary.records` counts flow records and packet samples. `decoder.health()` then has the notices.

    Raises InputError if no frame holds an export, and for damaged captures after all that could be read.
    """
    frames = InputSummary(skipped=summary.skipped, notices=summary.notices)
    frames_before, before = summary.frames, decoder.counts()

    answers = WaitingAnswers()

    def counted(decoded: Decoded, now: int) -> Decoded:
        summary.frames = frames_before + frames.frames
        summary.records += len(decoded.flows) + len(decoded.samples.rows)
        return Decoded(decoded.samples, answers.passed(decoded.flows, now))

    faults = []
    with closing(read_captures(paths, frames, batch_size=_DATAGRAMS_AT_ONCE, progress=progress)) as batches:
        try:
            for batch in batches:
                datagrams = _datagrams_of(batch, summary)
                yield counted(decoder.decode(batch.data, datagrams), int(datagrams["time"].max(initial=0)))
        except InputError as error:
            faults.append(error)
    yield counted(decoder.finish(), NEVER)
    counts = {name: count - before[name] for name, count in decoder.counts().items()}
    for name, reason in _REASONS.items():
        summary.skip(reason, counts[name])
    if repeats := counts["duplicate_records"]:
        summary.records += repeats
        summary.notices.append(f"{repeats:,} records repeat traffic that another reports, and were left out")
    raise_together(faults)
    if counts["datagrams"] == sum(counts[name] for name in _REASONS):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary.skipped.items())
        names = ", ".join(os.fspath(path) for path in paths)
        raise InputError(f"{names}: no NetFlow, IPFIX or sFlow datagram found (frames skipped: {reasons})")


def _datagrams_of(batch: Batch, summary: InputSummary) -> Rows:
    rows = batch.rows
    is_packet = rows["kind"] == PACKET
    is_udp = is_packet & (rows["protocol"] == UDP)
    is_single = is_udp & (rows["fragment"] == UNFRAGMENTED)
    is_whole = is_single & (rows["captured"] == rows["ip_length"])
    summary.skip("not-udp", int((is_packet & ~is_udp).sum()))
    summary.skip("fragment", int((is_udp & ~is_single).sum()))
    summary.skip("cut-short", int((is_single & ~is_whole).sum()))
    rows = rows[is_whole]
    datagrams = np.empty(len(rows), DATAGRAM)
    datagrams[["time", "high", "low"]] = rows[["time", "source_high", "source_low"]]
    datagrams["offset"], datagrams["length"] = rows["offset"] + rows["payload_start"], rows["payload_length"]
    datagrams["ports"] = rows["source_port"].astype(np.int64) << 16 | rows["destination_port"]
    return datagrams
