"""Folders and lists of captures: finding them, their order, and merging those that overlap."""

import gzip
import heapq
import os
import random
import resource
from operator import itemgetter

import pytest

from floodline.errors import InputError
from floodline.traffic import merge
from floodline.traffic.captures import read_captures
from floodline.traffic.record import PACKET, InputSummary
from tests.traffic import craft
from tests.traffic.craft import SYN_FRAME, read, saved


def capture(*times):
    return craft.pcap([SYN_FRAME] * len(times), times)


def times_of(rows):
    return [row["time"] // 1000 for row in rows]


def test_a_folder_is_read_in_time_order_and_by_content(tmp_path):
    saved(tmp_path / "a.pcap", capture(5, 6))
    saved(tmp_path / "deeper" / "b.log", gzip.compress(capture(3, 4)))
    saved(tmp_path / "c", capture(1, 2))
    saved(tmp_path / "just-rotated.pcap", b"")
    saved(tmp_path / "notes.pcap", b"not really")
    os.mkfifo(tmp_path / "pipe")
    rows, summary = read(tmp_path)
    assert times_of(rows) == [1, 2, 3, 4, 5, 6]
    assert summary.notices == [
        f"{tmp_path}: passed over what is not a capture: notes.pcap, pipe",
        f"{tmp_path}/just-rotated.pcap: is empty",
    ]


def test_thousands_of_rotated_files_are_not_open_together(tmp_path):
    for number in range(2000):
        saved(tmp_path / f"ring{number}", capture(number, number + 1))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        times = times_of(read(tmp_path)[0])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert times == sorted([*range(2000), *range(1, 2001)])


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_files_merge_like_heapq_at_any_batch_size(tmp_path, seed):
    chance, paths = random.Random(seed), []
    for number in range(chance.randrange(2, 6)):
        start = chance.randrange(10, 60)
        times = [
            start + step // 2 + chance.choice((0, 0, 0, -7, 7)) for step in range(chance.randrange(1, 90))
        ]
        packets = [craft.ipv4(17, craft.udp(chance.randbytes(number + 2))) for _ in times]
        frames = [craft.ethernet(chance.choice((bytes, craft.TUNNELS["gre"]))(packet)) for packet in packets]
        paths.append(
            saved(tmp_path / str(number), chance.choice((bytes, gzip.compress))(craft.pcap(frames, times)))
        )
    alone = sorted((read(path)[0] for path in paths), key=lambda rows: rows[0]["time"])
    expected = list(heapq.merge(*alone, key=itemgetter("time")))
    for batch_size in (1, 7, 16, 2048):
        assert read(*paths, batch_size=batch_size)[0] == expected
        for batch in read_captures(paths, InputSummary(), batch_size=batch_size):
            assert batch.rows["kind"][0] == PACKET
            assert len(batch.rows) <= max(batch_size, 2)


def test_a_pipe_merges_with_a_file(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, capture(2, 4))
    os.close(writer)
    totals = []
    path = saved(tmp_path / "a", capture(1, 3))
    rows, _ = read(f"/dev/fd/{reader}", path, progress=lambda _, total: totals.append(total))
    os.close(reader)
    assert (times_of(rows), set(totals)) == ([1, 2, 3, 4], {None})


def test_a_file_given_twice_counts_once(tmp_path):
    rows, summary = read(tmp_path, path := saved(tmp_path / "a", capture(1)))
    assert (len(rows), summary.notices) == (1, [f"read once, though given more than once: {path}"])


def test_a_missing_file_is_refused_before_any_work(tmp_path):
    summary = InputSummary()
    with pytest.raises(InputError, match="gone: cannot read"):
        next(read_captures([saved(tmp_path / "good", capture(1)), tmp_path / "gone"], summary))
    assert summary == InputSummary()


@pytest.mark.parametrize(("times", "expected"), [((2, 4), [1, 2, 3, 4, 5]), ((), [1, 3, 5])])
def test_damage_is_raised_after_all_that_can_be_read(tmp_path, times, expected):
    saved(tmp_path / "bad", capture(*times) + b"\xff" * 16)
    saved(tmp_path / "good", capture(1, 3, 5))
    saved(tmp_path / "worse", capture() + b"\xff" * 16)
    rows = []
    with pytest.raises(InputError, match=r"bad: damaged.*worse: damaged"):
        for batch in read_captures([tmp_path], InputSummary()):
            rows += craft.plain_rows(batch)
    assert times_of(rows) == expected


def test_a_file_that_is_rotated_away_meanwhile_does_not_stop_the_others(tmp_path):
    paths = [saved(tmp_path / str(time), capture(time)) for time in (1, 2, 3)]
    rows = []
    with pytest.raises(InputError, match="2: cannot read"):
        for batch in read_captures(paths, InputSummary()):
            paths[1].unlink(missing_ok=True)
            rows += craft.plain_rows(batch)
    assert times_of(rows) == [1, 3]


def test_a_folder_without_captures_is_an_error(tmp_path):
    saved(tmp_path / "notes.txt", b"hello")
    with pytest.raises(InputError, match=r"no packets found\n.*notes\.txt"):
        read(tmp_path)


def test_too_many_overlapping_files_are_refused(tmp_path):
    for number in range(merge.MAX_OVERLAPPING + 1):
        saved(tmp_path / str(number), capture(number, 10**6))
    with pytest.raises(InputError, match="more than 500 captures overlap"):
        read(tmp_path)
