import struct
from datetime import UTC, datetime

import numpy as np
import pytest

import floodline
from floodline.traffic.exports.decoder import ExportDecoder
from floodline.traffic.record import REPORT_STEP, SECOND
from floodline.traffic.reports import as_batch
from tests.exports.craft import CLOCK, Flow, ipfix
from tests.exports.decoding import decode
from tests.logs.reports import write_datagrams

NOW, UPTIME = 1_700_000_000, 100_000_000
TARGET = 0xC000020A


def netflow_v5(time, flows, *, rate=0, sequence=0):
    """Each flow is its source, packets, bytes, milliseconds and TCP flags, and has just ended."""
    uptime = UPTIME + round((time - NOW) * 1000)
    header = struct.pack("!HHIIII2xH", 5, len(flows), uptime, int(time), int(time % 1 * 1e9), sequence, rate)
    layout = struct.Struct("!II4xH2xIIIIHHxBB9x")
    return time, header + b"".join(
        layout.pack(source, TARGET, 7, packets, size, uptime - lasted, uptime, 40000, 443, flags, 6)
        for source, packets, size, lasted, flags in flows
    )


def syn_flood(path, one_in, *, stated):
    """409,600 packets a second for 4 s."""
    count = 4 * 409_600 // one_in // 2
    datagrams = (
        netflow_v5(
            NOW + 4 * number / count,
            [(0x0B000000 + 7919 * (2 * number + each), 1, 40, 0, 2) for each in range(2)],
            rate=one_in * stated,
            sequence=2 * number,
        )
        for number in range(count)
    )
    return write_datagrams(datagrams, path)


def test_long_and_repeated_records_are_no_flood(tmp_path):
    steady = [(0xC6336401, 500_000, 750_000_000, 60_000, 0x18)]
    datagrams = [netflow_v5(NOW + 60 * minute, steady, sequence=minute) for minute in range(4)]
    datagrams.append(
        netflow_v5(NOW + 200, [(0xC6336402, 900_000, 1_300_000_000, 22 * 3_600_000, 0x18)], sequence=4)
    )
    detection = floodline.detect(write_datagrams(datagrams, tmp_path / "long.pcap"), exports=True)
    assert (detection.input.records, detection.incidents) == (5, ())


@pytest.mark.parametrize(("one_in", "stated"), [(100, True), (4096, True), (4096, False)])
def test_any_sampling_rate_gives_the_same_estimate(tmp_path, one_in, stated):
    capture = syn_flood(tmp_path / "flood.pcap", one_in, stated=stated)
    (incident,) = floodline.detect(capture, exports=True, sampling=7 if stated else one_in).incidents
    assert (str(incident.target), incident.vectors[0].name) == ("192.0.2.10/32", "syn-flood")
    assert incident.peak_pps == pytest.approx(409_600, rel=0.05)
    assert abs(incident.start - datetime.fromtimestamp(NOW, UTC)).total_seconds() < 0.5
    assert [(each.exporter, each.interface) for each in incident.ingress] == [("192.0.2.1", 7)]


def test_a_missing_sampling_rate_is_noticed(tmp_path):
    detection = floodline.detect(syn_flood(tmp_path / "flood.pcap", 4096, stated=False), exports=True)
    assert any("192.0.2.1" in notice and "sampling" in notice for notice in detection.input.notices)


def test_a_capture_of_exports_suggests_the_option(tmp_path):
    (notice,) = floodline.detect(syn_flood(tmp_path / "flood.pcap", 4096, stated=True)).input.notices
    assert "--exports" in notice


def test_flows_that_end_after_the_whole_second_in_the_header_keep_their_distances():
    flows = [Flow(f"198.51.100.{each}", packets=1, duration=0, age=-each / 10) for each in range(10)]
    records = decode(ExportDecoder(), ipfix(flows), at=CLOCK + 0.95).flows
    rows = as_batch(records).rows
    assert np.ptp(rows["age"]) >= 0.5 * SECOND / REPORT_STEP
    assert records["age"] / SECOND == pytest.approx(0.95 - np.arange(10) / 10, abs=0.002)


MISSED = pytest.mark.xfail(strict=True, reason="a flood in one flow: see the model card's limits")


@pytest.mark.parametrize(
    ("port", "size", "incidents"), [(443, 1400, 0), (51820, 1400, 0), pytest.param(5555, 60, 1, marks=MISSED)]
)
def test_a_heavy_udp_record_with_no_reverse_is_a_download_if_its_packets_are_large(
    tmp_path, port, size, incidents
):
    flow = Flow(packets=5_000_000, bytes=5_000_000 * size, duration=60, source_port=port)
    capture = write_datagrams([(CLOCK, ipfix([flow]))], tmp_path / "one-way.pcap")
    assert len(floodline.detect(capture, exports=True).incidents) == incidents
