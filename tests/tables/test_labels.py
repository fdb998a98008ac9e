from ipaddress import ip_network

import pytest

from floodline import InputError
from floodline.tables.labels import AttackLabel, read_labels

HEADER = "target,start,end,vector\n"
START = 1715784640 * 10**9  # 2024-05-15T14:50:40Z


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return read_labels(tmp_path / "labels.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "192.0.2.10/32,1715784640,1715784641.5,syn-flood",
        "\ufeffAttacks\r\n\r\nTarget;Start;End;Vector\r\n;;;\r\n192.0.2.10;1715784640;1715784641,5;SYN-Flood\r\n",
        'vector\tnote\tend\tstart\ttarget\r syn-flood \t"a\tb"\t1715784641.5\t1715784640\t192.0.2.10\r',
        HEADER + "# none yet\n" + HEADER + '"192.0.2.10", "1715784640", "1715784641.5", "syn-flood",\n',
    ],
)
def test_a_file_saved_in_any_usual_way_gives_the_same_label(read, text):
    assert read(text) == [AttackLabel(ip_network("192.0.2.10/32"), START, START + 1_500_000_000, "syn-flood")]


def test_a_header_alone_means_no_attacks(read):
    assert read(HEADER) == []


@pytest.mark.parametrize(
    ("time", "nanoseconds"),
    [
        ("2024-05-15T14:50:40Z", 0),
        ("2024-05-15 14:50:40", 0),
        ("2024/5/15 14:50:40 UTC", 0),
        ("20240515T145040.25Z", 250_000_000),
        ("2024-05-15T16:50:40.123456789+02:00", 123_456_789),
        ("2024-05-15 9:50:40 -0500", 0),
        ("1715784640.000000001", 1),
    ],
)
def test_times_are_exact_to_the_nanosecond(read, time, nanoseconds):
    [label] = read(f"{HEADER}2001:db8::/48,{time},{time},udp-flood")
    assert label.start == label.end == START + nanoseconds


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("192.0.2.1,01/02/2024 10:00,2,x", "one clear meaning"),
        ("192.0.2.1,1.71578E+09,2,x", "one clear meaning"),
        ("192.0.2.1,2024-05-15 14:50 CST,2,x", "one clear meaning"),
        ("192.0.2.1,1,2024-05-15,x", "no time of day"),
        ("192.0.2.1,1,20240515,x", "no time of day"),
        ("192.0.2.1,1,1715784640000,x", "between the years"),
        ("192.0.2.1,2,1,x", "before the start"),
        ("192.0.2.1,1,2", "no value for vector"),
        ("192.0.2.1,1,5,7,x", "5 cells"),
        ('192.0.2.1,1,2,"x', "end of data"),
        ("example.org,1,2,x", "not an address"),
    ],
)
def test_an_unclear_row_is_refused_by_its_line(read, row, message):
    with pytest.raises(InputError, match=rf"labels\.csv, line 4: .*{message}"):
        read(f"Title\n{HEADER}\n{row}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a labels file"),
        ("target,start,end\n", "missing column: vector"),
        ("target,start,end,end,vector\n", "more than one column is named end"),
    ],
)
def test_another_kind_of_file_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
