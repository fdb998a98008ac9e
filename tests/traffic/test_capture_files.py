"""One capture: its formats, compression and pipes, and what happens when it is cut or damaged."""

import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from struct import pack

import pytest

from floodline.errors import InputError
from floodline.traffic import sources
from floodline.traffic.captures import read_captures
from floodline.traffic.record import PACKET, SECOND, UDP, InputSummary
from tests.needs import program
from tests.traffic import craft
from tests.traffic.craft import ARP_FRAME, SYN_FRAME, block, interface, packet_block, read, saved, section

NESTED = craft.ethernet(craft.TUNNELS["gre"](craft.TUNNELS["vxlan"](craft.SYN_PACKET)))
FRAMES = [SYN_FRAME, ARP_FRAME, NESTED] * 20
YEAR_2200 = int(datetime(2200, 1, 1, tzinfo=UTC).timestamp()) * SECOND
COMPRESSORS = {
    "gzip": gzip.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zstd": lambda content: subprocess.check_output([program("zstd")], input=content),
}

either_format = pytest.mark.parametrize("write", [craft.pcap, craft.pcapng])
any_compression = pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)


@pytest.fixture
def file(tmp_path):
    return lambda content: saved(tmp_path / "capture", content)


@pytest.fixture
def expected(tmp_path):
    rows, summary = read(saved(tmp_path / "plain", craft.pcap(FRAMES)))
    assert summary == InputSummary(frames=60, records=80, skipped={"not-ip": 20})
    return rows, summary


def noisy_capture():
    noise = random.Random(3)
    return craft.pcap([craft.ethernet(craft.ipv4(UDP, craft.udp(noise.randbytes(942)))) for _ in range(1500)])


def rows_before_error(path, message):
    count = 0
    with pytest.raises(InputError, match=message) as error:
        for batch in read_captures([path], InputSummary()):
            count += len(batch.rows)
    assert str(error.value).startswith(f"{path}: ")
    return count


@either_format
@pytest.mark.parametrize("order", "<>")
def test_formats_and_byte_orders_agree(file, expected, write, order):
    assert read(file(write(FRAMES, order=order))) == expected


@any_compression
def test_compression_is_found_by_content(tmp_path, expected, compress):
    content = craft.pcapng(FRAMES)
    assert (
        read(saved(tmp_path / "misnamed.gz", compress(content[:999]) + compress(content[999:]))) == expected
    )


@either_format
def test_joined_files_read_as_one(file, expected, write):
    assert read(file(write(FRAMES) * 2))[0] == expected[0] * 2


@pytest.mark.parametrize("batch_size", [1, 2, 7, 50])
def test_batches_hold_whole_frames_whatever_their_size(file, expected, batch_size):
    path = file(craft.pcap(FRAMES))
    assert read(path, batch_size=batch_size) == expected
    for batch in read_captures([path], InputSummary(), batch_size=batch_size):
        assert batch.rows["kind"][0] == PACKET
        assert len(batch.rows) <= max(batch_size, 3)


@either_format
@pytest.mark.parametrize("step", [2, 7, 100])
def test_a_stream_may_be_split_anywhere(file, expected, monkeypatch, write, step):
    monkeypatch.setattr(sources, "STREAM_STEP", step)
    assert read(file(gzip.compress(write(FRAMES)))) == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_block_may_be_larger_than_the_window(file, expected, compress):
    assert read(file(compress(section() + block(0xBAD, bytes(9 << 20)) + craft.pcapng(FRAMES)))) == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_named_pipe_may_trickle(tmp_path, expected, compress):
    def trickle():
        with pipe.open("wb", buffering=0) as writer:
            for value in compress(craft.pcapng(FRAMES)):
                writer.write(bytes([value]))

    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(trickle)
        assert read(pipe) == expected


@pytest.mark.parametrize("shell", ['"$@" - < "$0"', 'gzip < "$0" | "$@" -', '"$@" <(cat "$0")'])
def test_standard_input_and_process_substitution(file, expected, shell):
    script = "import sys; from tests.traffic.craft import read; print(read(sys.argv[1]))"
    command = [program("bash"), "-c", shell, file(craft.pcap(FRAMES)), sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2]) == f"{expected}\n"


@pytest.mark.parametrize(
    ("resolution", "offset", "ticks", "time"),
    [
        (0, 0, 5, 5 * SECOND),
        (9, 0, 1_700_000_000_123_456_789, 1_700_000_000_123_456_789),
        (12, 1_700_000_000, 2_000_000_007_000, 1_700_000_002_000_000_007),
        (0x80 | 10, 0, 1024 + 256, 1_250_000_000),
        (6, -10, 11_000_001, 1_000_001_000),
        (6, -10, 5, 0),
        (0, 0, 2**64 - 1, YEAR_2200),
        (9, 0, 2**63, YEAR_2200),
        (0, 2**63 - 1, 2**63, YEAR_2200),
    ],
)
def test_pcapng_clocks(file, resolution, offset, ticks, time):
    timeless = block(3, pack("<I", len(SYN_FRAME)) + SYN_FRAME)
    content = section() + interface() + interface(resolution, offset) + packet_block(SYN_FRAME, ticks, 1)
    assert [row["time"] for row in read(file(content + timeless), batch_size=1)[0]] == [time, time]


def test_obsolete_packet_blocks(file):
    old = block(2, pack("<HH4I", 0, 9, 0, 5, 60, 60) + SYN_FRAME)
    assert [row["time"] for row in read(file(section() + interface() + old))[0]] == [5000]


@either_format
def test_a_cut_last_packet_is_a_notice(file, write):
    whole, start = write([SYN_FRAME] * 3), len(write([SYN_FRAME] * 2))
    for size in range(start + 1, len(whole)):
        rows, summary = read(path := file(whole[:size]))
        assert len(rows) == summary.frames == 2
        assert summary.notices == [f"{path}: cut short at byte {start}, after frame 2; read up to there"]


@either_format
def test_a_cut_before_any_packet_is_an_error(file, write):
    whole = write([SYN_FRAME])
    for size in range(4, len(whole)):
        assert rows_before_error(file(whole[:size]), "before the first frame|holds no packets") == 0


@any_compression
def test_a_cut_compressed_stream_is_a_notice(file, compress):
    rows, summary = read(file(compress(noisy_capture())[:-5000]))
    assert 800 < len(rows) < 1500
    assert "cut short" in summary.notices[0]


def test_a_cut_gzip_stream_loses_no_whole_packet(file):
    cut = gzip.compress(noisy_capture())[:50_000]
    assert len(read(file(cut))[0]) == (len(zlib.decompressobj(31).decompress(cut)) - 24) // 1000


@any_compression
def test_a_damaged_compressed_stream_is_an_error_after_its_packets(file, compress):
    packed = compress(noisy_capture())
    assert rows_before_error(file(packed[:-8] + bytes(8)), "damaged at byte .* of the decompressed") > 1200


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (pack("<III", 6, 0, 0), "length is impossible"),
        (pack("<III", 6, 14, 0), "length is impossible"),
        (pack("<III", 6, 2**32 - 4, 0), "above 16 MiB"),
        (packet_block(SYN_FRAME)[:-4] + bytes(4), "lengths before and after"),
        (block(6, pack("<5I", 0, 0, 0, 64, 64) + SYN_FRAME), "longer than its block"),
        (block(6, bytes(4)), "longer than its block"),
        (packet_block(SYN_FRAME, number=1), "interface that was not described"),
        (block(1, b""), "fields do not fit"),
        (interface(resolution=99), "ticks too fast"),
        (section().replace(b"\x1a\1", b"\x1a\2"), "version 2.0"),
        (section().replace(b"\x1a", b"?"), "byte-order mark"),
        (section().replace(b"\x1c\0\0\0", b"\x1c\0\0\x7f"), "cannot be"),
    ],
)
def test_a_damaged_block_is_an_error_after_the_good_packets(file, damage, cause):
    good = craft.pcapng([SYN_FRAME] * 3)
    path = file(good + damage + packet_block(SYN_FRAME))
    assert rows_before_error(path, f"damaged at byte {len(good)}, after frame 3: .*{cause}") == 3


def test_a_huge_pcap_record_is_damage(file):
    path = file(craft.pcap([SYN_FRAME]) + pack("<4I", 0, 0, 2**31, 60))
    assert rows_before_error(path, "byte 100, after frame 1: .* longer than 1 MiB") == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b"", mtime=0), "is empty"),
        (b"time,source,destination\n", "not a pcap or pcapng capture: at byte 0 it has b'time,source,'"),
        (gzip.compress(b"text", mtime=0), "not a pcap or pcapng capture: .* decompressed"),
        (b"\n\r\r\nblank lines", "not a pcap or pcapng capture"),
        (craft.pcap([]), "holds no packets"),
        (craft.pcap([ARP_FRAME, SYN_FRAME[:20]]), "no packet could be decoded .* 1 not-ip, 1 cut-short"),
        (craft.pcap([SYN_FRAME], link=127), "(?s)1 unknown-link-type.*link types in the file: 127"),
    ],
)
def test_a_file_without_traffic_says_why(file, content, message):
    assert rows_before_error(file(content), message) == 0


def test_a_file_that_is_truncated_meanwhile_is_damaged_and_its_batches_stay_whole(file):
    path = file(craft.pcap([]) + craft.pcap_record(SYN_FRAME) * 20_000)
    count = 0
    with pytest.raises(InputError, match="truncated while it was read"):
        for batch in read_captures([path], InputSummary(), batch_size=100):
            os.truncate(path, 0)
            assert SYN_FRAME in batch.data.tobytes()
            count += len(batch.rows)
    assert 0 < count < 20_000


def test_a_growing_file_is_read_as_far_as_it_reached(file):
    path, count = file(craft.pcap([SYN_FRAME] * 3)), 0
    with path.open("ab", buffering=0) as writer:
        for batch in read_captures([path], InputSummary(), batch_size=1):
            writer.write(craft.pcap_record(SYN_FRAME))
            count += len(batch.rows)
    assert count == 3


def test_progress_is_seldom_and_ends_at_the_size_on_disk(file):
    calls = []
    path = file(gzip.compress(craft.pcap([SYN_FRAME]) * 2000))
    read(path, progress=lambda *call: calls.append(call))
    assert calls[-1] == (path.stat().st_size,) * 2
    assert len(calls) < 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_was_read_is_released(file):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    path = file(craft.pcap([]) + craft.pcap_record(SYN_FRAME + bytes(1000)) * 100_000)
    sizes = [resident() for _ in read_captures([path], InputSummary())]
    path.unlink()
    assert max(sizes) - sizes[0] < 30 << 20
