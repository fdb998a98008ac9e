"""From the inputs that a user names to batches of traffic. Readers of flows load only when needed."""

import ctypes
import os
import select
import stat
import struct
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from floodline.errors import InputError
from floodline.read_ahead import Progress, read_ahead
from floodline.traffic.captures import read_captures
from floodline.traffic.headers import MAGIC_BYTES, starts_a_capture
from floodline.traffic.record import MAX_SAMPLING, SAMPLED, UDP, Batch, InputSummary, Port, Row, copy_of
from floodline.traffic.sources import STANDARD_INPUT, StreamError, open_source

if TYPE_CHECKING:
    from floodline.traffic.exports.decoder import ExportDecoder


_PAUSE_SECONDS = 0.01  # while a pipe has too few bytes to recognise
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh")
_LOOK_EVERY, _LOOKS = 64, 32  # batches; rows of such a batch
_EXPORT_HEAD = struct.Struct("!HHI12xHH")
_SUGGEST_EXPORTS = (
    "most of these packets are NetFlow, IPFIX or sFlow datagrams; "
    "add --exports to judge the traffic that they report"
)


class Traffic:
    """Captures, captures of flow exports, or flow logs and tables."""

    def __init__(self, paths: Sequence[Path], *, exports: bool = False, sampling: int = 1) -> None:
        """`sampling` says that the input holds one packet in that many, unless an exporter says otherwise."""
        if not 1 <= sampling <= MAX_SAMPLING:
            raise InputError(f"the sampling rate must be between 1 and {MAX_SAMPLING:,}, not {sampling}")
        self.paths, self.sampling, self._decoder = paths, sampling, None
        self.are_logs = not exports and _are_logs(paths)
        self.has_every_packet = sampling == 1 and not (exports or self.are_logs)
        self.ports: Mapping[int, Port] = {}
        if exports:
            from floodline.traffic.exports.decoder import ExportDecoder

            self._decoder = ExportDecoder(default_sampling=sampling)
            self.ports = self._decoder.ports
        elif self.are_logs:
            from floodline.traffic.logs.format import Reading

            self._reading = Reading(sampling)
            self.ports = self._reading.ports

    def batches(self, summary: InputSummary, progress: Progress | None = None) -> Iterator[Batch]:
        if self._decoder:
            return read_ahead(self._exports(self._decoder, summary, progress))
        if self.are_logs:
            return read_ahead(self._logs(summary, progress))
        return self._packets(summary, progress)

    def _packets(self, summary: InputSummary, progress: Progress | None) -> Iterator[Batch]:
        lead = 0  # of export datagrams over other packets, among those looked at
        for number, batch in enumerate(read_ahead(read_captures(self.paths, summary, progress=progress))):
            if number % _LOOK_EVERY == 0:
                looked_at = batch.rows[:: len(batch.rows) // _LOOKS + 1]
                lead += sum(1 if _is_export(row, batch) else -1 for row in looked_at)
            if self.sampling > 1:
                batch.rows["packets"] = self.sampling
                batch.rows["known"] |= SAMPLED
            yield batch
        if lead > 0:
            summary.notices.append(_SUGGEST_EXPORTS)

    def _exports(
        self, decoder: "ExportDecoder", summary: InputSummary, progress: Progress | None
    ) -> Generator[Batch, None, None]:
        from floodline.traffic.exports.files import read_exports
        from floodline.traffic.reports import as_batch

        try:
            for decoded in read_exports(self.paths, summary, decoder, progress):
                # The decoder uses its rows again.
                yield as_batch(decoded.flows, Batch(copy_of(decoded.samples.rows), decoded.samples.data))
        finally:
            troubles = decoder.health().troubles.values()
            summary.notices += [trouble for trouble in troubles if trouble not in summary.notices]

    def _logs(self, summary: InputSummary, progress: Progress | None) -> Generator[Batch, None, None]:
        from floodline.offline.logs import read_logs
        from floodline.traffic.report_order import in_order
        from floodline.traffic.reports import as_batch

        for flows in in_order(read_logs(self.paths, summary, progress, self._reading)):
            yield as_batch(flows)


def _are_logs(paths: Sequence[Path]) -> bool:
    kinds = {path: _holds_packets(path) for path in paths}
    captures, others = ([path for path, kind in kinds.items() if kind is wanted] for wanted in (True, False))
    if not (captures and others):
        return bool(others)
    from floodline.offline.logs import holds_flows

    if logs := [*filter(holds_flows, others)]:
        raise InputError(
            f"{logs[0]}: not a pcap or pcapng capture, as {captures[0]} is; "
            "give captures, or flow logs and tables, but not both"
        )
    return False  # the others are taken for damaged captures, which must not stop the rest


def _holds_packets(path: Path) -> bool | None:
    """None where there is nothing to go by. A named pipe can be read only once, so it counts as a capture."""
    if str(path) == STANDARD_INPUT:
        head = _start_of_standard_input()
        return len(head) < MAGIC_BYTES or starts_a_capture(head) or head.startswith(_COMPRESSED)
    if path.is_dir():
        files = [*filter(Path.is_file, path.rglob("*"))]
        return any(map(_holds_packets, files)) if files else None
    if not path.is_file():
        return path.exists() or None
    try:
        with open_source(str(path)) as source:
            return starts_a_capture(source.window[:MAGIC_BYTES].tobytes()) if source.advance(0) else None
    except (StreamError, InputError):  # its reader will say what is wrong
        return None


def _start_of_standard_input() -> bytes:
    """Without taking it away from its reader. Empty where that cannot be done."""
    try:
        mode = os.fstat(0).st_mode
        if stat.S_ISREG(mode):
            return os.pread(0, MAGIC_BYTES, os.lseek(0, 0, os.SEEK_CUR))
    except OSError:  # its reader will say what is wrong
        return b""
    if not (stat.S_ISFIFO(mode) and sys.platform == "linux"):
        return b""
    tee = ctypes.CDLL(None).tee  # tee(2) copies from a pipe, and leaves it as it is
    waiting, (output, copy) = select.poll(), os.pipe()
    waiting.register(0, select.POLLIN)
    with os.fdopen(output, "rb", buffering=0) as copied, os.fdopen(copy, "wb"):
        while True:
            has_ended = any(events & select.POLLHUP for _, events in waiting.poll())
            count = tee(0, copy, ctypes.c_size_t(MAGIC_BYTES), 0)
            head = copied.read(count) if count > 0 else b""
            if count in (-1, MAGIC_BYTES) or has_ended:
                return head
            time.sleep(_PAUSE_SECONDS)


def _is_export(row: Row, batch: Batch) -> bool:
    """By its first bytes, as any port may be used."""
    start, length = int(row["payload_start"]), int(row["payload_length"])
    if row["protocol"] != UDP or row["captured"] < start + _EXPORT_HEAD.size:
        return False
    version, count, address_kind, first_set, set_length = _EXPORT_HEAD.unpack_from(
        batch.data.data, int(row["offset"]) + start
    )
    return bool(
        (version == 5 and length == 24 + 48 * count)
        or (version == 9 and not 1 < first_set < 256 and 4 <= set_length <= length - 20)
        or (version == 10 and length == count)
        or ((version, count) == (0, 5) and address_kind in (1, 2))
    )
