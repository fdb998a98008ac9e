import gzip
import json
from collections import Counter

import pytest
from xopen import xopen

import floodline
from floodline.traffic.record import ACK, FIN, GUESSED_FLAGS, GUESSED_LENGTH, ICMPV6, PSH, SYN
from tests.logs.reports import FIELDS, connections, read, write_eve, write_exports, write_zeek, written
from tests.needs import real_data

HEADER = "\t".join(["#fields", *FIELDS])
LINE = "1700000000.25\t198.51.100.1\t40000\t192.0.2.10\t443\ttcp\t1.5\tShADadF\t6\t700\t5\t3000"


def in_every_form(scenario, folder, **options):
    capture = floodline.simulate(scenario, folder / "scene.pcap", budget=8000, **options).path
    flows = connections(capture)
    floodline.flows(capture, folder / "flows.csv")
    logs = [
        write_zeek(flows, folder / "conn.log"),
        write_eve(flows, folder / "eve.json"),
        folder / "flows.csv",
    ]
    exports = write_exports(capture, folder / "exports.pcap", "-v", "10", "-6", "-A", "milli")
    return [*map(floodline.detect, [capture, *logs]), floodline.detect(exports, exports=True)]


MISSED_IN_RECORDS = pytest.mark.xfail(strict=True, reason="a slow UDP flood: see the model card's limits")


@pytest.mark.parametrize(
    ("scenario", "ipv6", "seed"),
    [
        ("syn-flood", False, 0),
        ("syn-flood", True, 0),
        ("amplification", False, 0),
        ("udp-flood", True, 0),
        pytest.param("udp-flood", True, 3, marks=MISSED_IN_RECORDS),
    ],
)
def test_every_form_gives_the_same_incident(tmp_path, scenario, ipv6, seed):
    detections = in_every_form(scenario, tmp_path, seed=seed, ipv6=ipv6)
    (expected,), *others = (each.incidents for each in detections)
    for (found,) in others:
        assert (found.target, found.vectors[0].name) == (expected.target, expected.vectors[0].name)
        assert abs(found.start - expected.start).total_seconds() < 2


@pytest.mark.parametrize("scenario", ["web-server", "dns-resolver", "nat-pool", "download", "flash-crowd"])
def test_ordinary_traffic_is_quiet_in_every_form(tmp_path, scenario):
    detections = in_every_form(scenario, tmp_path)
    assert [each.incidents for each in detections] == [()] * 5


@pytest.mark.parametrize("name", ["conn.log.zst", "json_conn.log.zst", "eve.json.zst"])
def test_real_logs_add_up_and_are_quiet(name):
    path, totals = real_data("logs") / name, Counter()
    with xopen(path) as file:
        for line in file:
            if line.startswith("#fields"):
                names = line.split()[1:]
            elif not line.startswith("#"):
                row = json.loads(line) if "json" in name else dict(zip(names, line.split(), strict=True))
                for field, value in (row["flow"] if row.get("event_type") == "flow" else row).items():
                    if field in ("orig_pkts", "resp_pkts", "pkts_toserver", "pkts_toclient"):
                        totals["packets"] += int(value)
                    elif field in ("orig_ip_bytes", "resp_ip_bytes", "bytes_toserver", "bytes_toclient"):
                        totals["bytes"] += int(value)
    records, summary, _ = read(path)
    assert records["packets"].sum() == summary.frames == totals["packets"]
    assert records["bytes"].sum() == totals["bytes"] - 14 * totals["packets"] * ("eve" in name)
    detection = floodline.detect(path)
    assert (detection.incidents, detection.input.notices) == ((), [])


LIKE_A_SCAN = pytest.mark.xfail(strict=True, reason="a few hundred SYNs from one source to scattered ports")
REFLECTORS = "DNS", "LDAP", "MSSQL", "NetBIOS", "SNMP", "SSDP", "UDP"


@pytest.mark.parametrize(
    ("name", "victims"),
    [
        *((f"DrDoS_{name}", ["192.168.50.1/32"]) for name in REFLECTORS),
        ("UDPLag", ["192.168.50.1/32"]),
        ("UDP", ["192.168.50.4/32"]),
        ("DrDoS_NTP", []),  # these two heads hold only the thin start of their floods
        ("Portmap", []),
        *(pytest.param(name, ["192.168.50.1/32"], marks=LIKE_A_SCAN) for name in ("Syn", "TFTP")),
    ],
)
def test_the_head_of_a_public_table_shows_its_victim(name, victims):
    incidents = floodline.detect(real_data(f"tables/cicddos2019-heads/{name}.csv.zst")).incidents
    assert [str(each.target) for each in incidents] == victims


def test_a_line_is_two_records(tmp_path):
    ping = "1700000001\t2001:db8::1\t128\t2001:db8::2\t129\ticmp\t-\t-\t1\t64\t1\t64"
    records, *_ = read(written(tmp_path / "log", HEADER, LINE, ping))
    assert records[["source_port", "packets", "bytes", "tcp_flags"]][:2].tolist() == [
        (40000, 6, 700, SYN | ACK | PSH | FIN),
        (443, 5, 3000, SYN | ACK | PSH),
    ]
    assert records[0]["arrival"] - records[0]["duration"] == 1_700_000_000_250_000_000
    assert records[["protocol", "icmp_type", "source_low"]][2:].tolist() == [
        (ICMPV6, 128, 1),
        (ICMPV6, 129, 2),
    ]


def test_other_spellings_give_the_same_records(tmp_path):
    expected, *_ = read(written(tmp_path / "log", HEADER, LINE))
    cells = dict(zip(FIELDS, LINE.split(), strict=True)) | {"ts": "2023-11-14T22:13:20.25Z"}
    forms = {
        "json": json.dumps({name.replace(".", "_"): cell for name, cell in cells.items()}),
        "csv": "\ufeffTitle\r\n\r\n"
        + ";".join(cells).upper()
        + '\r\n"'
        + '";"'.join(cells.values())
        + '"\r\n',
        "reversed": "\t".join(FIELDS[::-1]) + "\n" + "\t".join(LINE.split()[::-1]),
    }
    for name, text in forms.items():
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
        assert read(tmp_path / name)[0].tolist() == expected.tolist()


def test_bad_lines_are_counted(tmp_path):
    faults = {"198.51.100.1": "198.51.100.256", "40000": "70000", "700\t": "-7\t", ".25": "x", "\t3000": ""}
    table = written(tmp_path / "log", HEADER, *(LINE.replace(*fault) for fault in faults.items()), LINE)
    sound = json.dumps(dict(zip(FIELDS, LINE.split(), strict=True)))
    lines = written(tmp_path / "json", sound, sound[:50], "[1]", '{"ts": NaN}', "{}", "[" * 5000)
    for path in (table, lines):
        records, summary, _ = read(path)
        assert (len(records), summary.skipped) == (2, {"unreadable lines": 5})
        assert "5 of its lines" in summary.notices[0]


def test_eve_flows_count_once_whichever_events_are_on(tmp_path):
    capture = floodline.simulate("web-server", tmp_path / "web.pcap", budget=1000)
    flows = connections(capture.path)
    for kinds in (["flow"], ["netflow"], ["flow", "netflow"]):
        assert read(write_eve(flows, tmp_path / "eve", kinds))[1].frames == capture.packets


def test_a_folder_of_zeek_logs_gives_its_conn_logs_and_windows(tmp_path):
    capture = floodline.simulate("syn-flood", tmp_path / "flood.pcap", budget=2000).path
    (folder := tmp_path / "logs").mkdir()
    log = write_zeek(connections(capture), folder / "conn.log", as_json=True)
    written(folder / "dns.log", "#fields\tts\tid.orig_h\tquery")
    assert "passed over 1 of 2" in floodline.detect(folder).input.notices[0]
    assert floodline.windows(log, tmp_path / "windows.csv") > 0
    with pytest.raises(floodline.InputError, match="but not both"):
        floodline.detect([capture, log])
    (damaged := tmp_path / "damaged.pcap").write_bytes(bytes(24) + capture.read_bytes()[24:])
    with pytest.raises(floodline.DamagedCaptureError, match=r"damaged\.pcap") as raised:
        floodline.detect([capture, damaged])
    assert raised.value.partial.input.records == floodline.detect(capture).input.records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Dear diary", "not a pcap or pcapng capture, an nfcapd file, .* or a flow table"),
        ("#fields\tts\tid.orig_h\tquery", "without these fields of conn.log"),
        ('{"event_type": "alert"}', "holds no flows"),
        (HEADER + "\n" + LINE.replace("1700000000.25", "01/02/2024 10:00"), "a time such as"),
    ],
)
def test_other_files_get_a_message(tmp_path, text, message):
    with pytest.raises(floodline.InputError, match=message):
        floodline.detect(written(tmp_path / "file", text))


@pytest.mark.parametrize(
    ("name", "vectors", "pps", "unsaid"),
    [
        ("flags-00.eve.json.zst", ("syn-ack-reflection", "ack-flood"), 3000, "tcp-"),
        ("reassembled.eve.json.zst", ("dns-amplification",), None, "ip[2:2]"),
        ("unset-field.conn.log.zst", ("syn-flood",), 1000, "= tcp-ack"),
    ],
)
def test_habits_of_logs(name, vectors, pps, unsaid):
    (incident,) = floodline.detect(real_data("cases") / name).incidents
    assert str(incident.target) == "192.0.2.10/32"
    assert incident.vectors[0].name in vectors
    assert pps is None or incident.peak_pps == pytest.approx(pps, rel=0.25)
    assert unsaid not in incident.filter.bpf


def test_what_a_log_leaves_open_is_marked_as_a_guess(tmp_path):
    guesses = GUESSED_FLAGS | GUESSED_LENGTH
    records, *_ = read(written(tmp_path / "log", HEADER, LINE.replace("ShADadF", "Sr")))
    assert (records["known"] & guesses).tolist() == [0, GUESSED_FLAGS]
    records, *_ = read(real_data("cases/flags-00.eve.json.zst"))
    assert (set(records["tcp_flags"]), set(records["known"] & guesses)) == ({ACK}, {guesses})


def test_zeek_may_have_its_own_unset_field(tmp_path):
    records, *_ = read(written(tmp_path / "log", "#unset_field\tunset", HEADER, LINE.replace("1.5", "unset")))
    assert records["duration"].tolist() == [0, 0]


def test_a_flood_of_a_fraction_of_a_second_is_found_in_a_log(tmp_path):
    flows = connections(floodline.simulate("syn-flood", tmp_path / "flood.pcap", budget=2000).path)
    assert floodline.detect(write_zeek(flows, tmp_path / "log")).incidents


@pytest.mark.parametrize("as_json", [False, True])
def test_zeek_times_may_start_at_zero(tmp_path, as_json):
    flows = connections(floodline.simulate("syn-flood", tmp_path / "flood.pcap", budget=20_000).path)
    (expected,) = floodline.detect(write_zeek(flows, tmp_path / "log")).incidents
    origin = min(each.start for each in flows) // 1
    for each in flows:
        each.start, each.end = round(each.start - origin, 6), each.end - origin
    (found,) = floodline.detect(write_zeek(flows, tmp_path / "log", as_json=as_json)).incidents
    assert found.start.timestamp() == pytest.approx(expected.start.timestamp() - origin, abs=0.2)
    assert found.peak_pps == pytest.approx(expected.peak_pps, rel=0.05)
