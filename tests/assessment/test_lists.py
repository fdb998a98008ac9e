from ipaddress import ip_network

import pytest

from floodline import InputError
from floodline.assessment.recordings import LabelledFlood, read_list

HOST, OTHER = ip_network("192.0.2.10"), ip_network("2001:db8::1")


@pytest.fixture
def read(tmp_path):
    (tmp_path / "a.pcap").touch()

    def read(text):
        (tmp_path / "list.tsv").write_bytes(text.encode())
        return read_list(tmp_path / "list.tsv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file\na.pcap\n",
        "file\ttarget\tvector\na.pcap\t-\t-\n",
        "file\ttarget\tvector\na.pcap\t192.0.2.10\t-\n",
        "file\ttarget\tvector\na.pcap\t192.0.2.10\n",
        "file\tfloods\na.pcap\tnone\n",
    ],
)
def test_rows_without_a_flood(read, tmp_path, text):
    [recording] = read(text)
    assert (recording.path, recording.floods) == (tmp_path / "a.pcap", ())


@pytest.mark.parametrize(
    "text",
    [
        "file\tnote\ttarget\tvector\na.pcap\t\t192.0.2.10\tsyn-flood\n",
        '\ufeffMy scenes\r\n\r\nVector;File;Target\r\n"SYN-flood";a.pcap; 192.0.2.10 \r\n;;\r\n',
        "target,file,vector\n# a comment\n192.0.2.10,a.pcap,syn-flood\n",
        "file\tfloods\na.pcap\t192.0.2.10 syn-flood, about 1 Mpps\n",
    ],
)
def test_one_flood_however_the_list_was_saved(read, text):
    assert [each.floods for each in read(text)] == [(LabelledFlood(HOST, ("syn-flood",)),)]


def test_several_floods_alternatives_and_options(read):
    first, second = read(
        "file\toptions\tfloods\n"
        "a.pcap\t\t192.0.2.10 ack-flood or syn-ack-reflection; 2001:db8::1\n"
        "a.pcap\t--exports --sampling=64 --protect 192.0.2.10\tthe same\n"
    )
    assert (
        first.floods
        == second.floods
        == (LabelledFlood(HOST, ("ack-flood", "syn-ack-reflection")), LabelledFlood(OTHER, ()))
    )
    assert (second.exports, second.sampling, second.protect) == (True, 64, (HOST,))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\na.pcap\n", "a column 'file'"),
        ("file\n", "lists no recording"),
        ("file\nb.pcap\n", "line 2: there is no file"),
        ("file\tvector\na.pcap\tsyn-flood\n", "line 2: .* has no target"),
        ("file\ttarget\tvector\na.pcap\t192.0.2.10\tsyn\n", "line 2: 'syn' is not a vector"),
        ("file\ttarget\tpps\na.pcap\t192.0.2.10\t3,000\n", "line 2: pps must be a plain number"),
        ("file\tfloods\na.pcap\t192.0.2.1 syn-flood, 192.0.2.2 udp-flood\n", "a semicolon between floods"),
        ("file\tfloods\na.pcap\tthe same\n", "no row above"),
        ("file\toptions\na.pcap\t--sampling\n", "line 2: cannot use the options"),
        ("file\tlabels\na.pcap\tgone.csv\n", "line 2: .*gone.csv: cannot read"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
