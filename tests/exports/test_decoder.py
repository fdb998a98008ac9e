"""The decoder on crafted datagrams, with the faults that real exporters have."""

import json
from struct import pack

import numpy as np
import pytest

from floodline.errors import InputError
from floodline.traffic.exports.decoder import ExportDecoder
from floodline.traffic.exports.files import read_exports
from floodline.traffic.exports.state import MAX_EXPORTERS, MAX_TEMPLATES, SHARES
from floodline.traffic.record import ACK, LATER_FRAGMENT, SAMPLED, SECOND, SYN, InputSummary, Port
from tests.exports import craft
from tests.exports.craft import (
    CLOCK,
    EXPORTER,
    VARIABLE,
    Flow,
    data,
    ipfix,
    message,
    netflow5,
    netflow9,
    template,
)
from tests.exports.decoding import address, decode, estimate
from tests.traffic.craft import ARP_FRAME, SYN_FRAME, SYN_PACKET, TARGET, TARGET6, ipv6, tcp

OTHER = "2001:db8::2"
FIELDS, RECORD = [(8, 4), (12, 4), (2, 4), (1, 4)], ["198.51.100.7", TARGET, 7, 700]
ENCODERS = [netflow5, netflow9, ipfix]


@pytest.fixture
def decoder():
    return ExportDecoder()


def troubles(decoder):
    return {key: text for key, text in decoder.health().troubles.items() if not key.startswith("no-rate")}


@pytest.mark.parametrize("encode", ENCODERS)
def test_every_field(decoder, encode):
    sent = Flow(duration=22 * 3600, age=15, protocol=6, tcp_flags=SYN | ACK, interface=9)
    (flow,) = decode(decoder, encode([sent])).flows
    assert (address(flow, "source"), address(flow, "destination")) == sent[:2]
    assert flow[["packets", "bytes", "duration", "age"]].item() == (10, 1000, 22 * 3600 * SECOND, 15 * SECOND)
    assert flow[["protocol", "source_port", "destination_port", "tcp_flags"]].item() == sent[6:10]
    assert flow["arrival"] == CLOCK * SECOND
    assert decoder.ports == {flow["ingress"]: Port(EXPORTER, 9)}
    assert not troubles(decoder)


@pytest.mark.parametrize("encode", [netflow9, ipfix])
def test_ipv6(decoder, encode):
    (flow,) = decode(decoder, encode([Flow("fe80::1", TARGET6)]), exporter=OTHER).flows
    assert (address(flow, "source"), address(flow, "destination")) == ("fe80::1", TARGET6)
    assert decoder.ports == {1: Port(OTHER, 1)}


def test_icmp_and_fragments_hide_in_the_ports(decoder):
    sent = [Flow(protocol=1, source_port=0, destination_port=0x0303), Flow(source_port=0, destination_port=0)]
    _, icmp, fragment = decode(decoder, netflow5([Flow(), *sent])).flows
    assert icmp[["icmp_type", "icmp_code", "destination_port"]].item() == (3, 3, 0)
    assert fragment["fragment"] == LATER_FRAGMENT


def test_variable_reduced_and_enterprise_fields(decoder):
    fields = [(82, VARIABLE), (8, 4), (2, 4, 9), (12, 4), (1, VARIABLE, 9), (2, 3), (1, 5)]
    records = [
        [b"x" * size, RECORD[0], 99, TARGET, b"y" * (300 - size), size + 1, 2**33] for size in (0, 7, 300)
    ]
    flows = decode(decoder, message(10, [template(10, 256, fields), data(256, fields, records)])).flows
    assert flows[["packets", "bytes"]].tolist() == [(1, 2**33), (8, 2**33), (301, 2**33)]


@pytest.mark.parametrize(
    "counters", [[(2, 4), (1, 4), (2, 4, 29305), (1, 4, 29305)], [(298, 4), (231, 4), (299, 4), (232, 4)]]
)
def test_a_biflow_is_two_records(decoder, counters):
    fields = [*FIELDS[:2], *counters]
    sets = [template(10, 256, fields), data(256, fields, [[*RECORD, 3, 300]])]
    flows = decode(decoder, message(10, sets)).flows
    assert [(address(flow, "destination"), flow["packets"]) for flow in flows] == [
        (TARGET, 7),
        (RECORD[0], 3),
    ]


def test_a_packet_report_is_a_sample(decoder):
    fields = [(10, 4), (34, 4), (315, VARIABLE)]
    sets = [template(10, 256, fields), data(256, fields, [[1, 64, SYN_FRAME]])]
    (row,) = decode(decoder, message(10, sets)).samples.rows
    assert (address(row, "destination"), row["packets"], row["tcp_flags"]) == (TARGET, 64, SYN)


@pytest.mark.parametrize("encode", [netflow5, netflow9])
def test_uptime_wraps(decoder, encode):
    flows = decode(
        decoder, encode([Flow(duration=30), Flow(duration=5, age=20)], uptime=2**32 + 10_000)
    ).flows
    assert flows[["duration", "age"]].tolist() == [(30 * SECOND, 0), (5 * SECOND, 20 * SECOND)]
    assert not troubles(decoder)


@pytest.mark.parametrize("encode", ENCODERS)
def test_a_record_that_ends_before_it_starts(decoder, encode):
    (flow,) = decode(decoder, encode([Flow(packets=60_000, duration=-0.001)])).flows
    assert flow["duration"] == 60 * SECOND
    assert EXPORTER in troubles(decoder)[f"ends-early {EXPORTER}"]


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("error", [-1_600_000_000, 7200])
def test_a_wrong_clock_changes_nothing(decoder, encode, error):
    sent = [Flow(duration=10, age=3)]
    right = decode(ExportDecoder(), encode(sent)).flows
    assert decode(decoder, encode(sent, clock=CLOCK + error)).flows.tolist() == right.tolist()
    assert f"{abs(error):,} s" in troubles(decoder)[f"wrong-clock {EXPORTER}"]


@pytest.mark.parametrize("encode", ENCODERS)
@pytest.mark.parametrize("rate", [100, 4096])
def test_estimates_do_not_depend_on_the_rate(decoder, encode, rate):
    assert estimate(decode(decoder, encode([Flow(packets=409_600 // rate)], sampling=rate))) == 409_600
    assert not decoder.health().troubles


@pytest.mark.parametrize("version", [9, 10])
def test_rates_by_sampler_even_if_late_or_from_another_domain(decoder, version):
    sent = [craft.flow_message(version, [Flow()], extra=[(48, 1, sampler)]) for sampler in (1, 2)]
    assert not len(decode(decoder, *sent).flows)
    options = craft.sampling_options(version, 100, sampler=1) + craft.sampling_options(
        version, 4096, sampler=2
    )
    flows = decode(decoder, message(version, options, domain=5), at=CLOCK + 4).flows
    assert flows[["sampling", "duration"]].tolist() == [(100, 4 * SECOND), (4096, 4 * SECOND)]
    assert not decoder.health().troubles


def test_a_rate_that_never_comes(decoder):
    decode(decoder, netflow9([Flow()], extra=[(48, 1, 1)]))
    assert estimate(decode(decoder, at=CLOCK + 11)) == 10
    assert "collector.sampling" in decoder.health().troubles[f"no-rate {EXPORTER}"]
    decoder.set_sampling({EXPORTER: 512}, 8)
    assert estimate(decode(decoder, netflow5([Flow(source_port=1)], sampling=2))) == 5120
    assert estimate(decode(decoder, netflow5([Flow(source_port=2)]), exporter=OTHER)) == 80
    assert not decoder.health().troubles


@pytest.mark.parametrize("version", [9, 10])
@pytest.mark.parametrize(("wait", "packets", "lost"), [(5, 7, 0), (11, 0, 1)])
def test_data_before_its_template(decoder, version, wait, packets, lost):
    decode(decoder, message(version, [data(256, FIELDS, [RECORD])]))
    assert (
        estimate(decode(decoder, message(version, [template(version, 256, FIELDS)]), at=CLOCK + wait))
        == packets
    )
    assert decoder.counts()["sets_without_template"] == lost
    assert (f"no-template {EXPORTER}" in troubles(decoder)) == lost


def test_one_template_number_from_several_exporters_and_domains(decoder):
    senders = [(EXPORTER, 0), (EXPORTER, 1), (OTHER, 0)]
    layouts = [[(210, 1 + number), *FIELDS, (4, 1)] for number in range(3)]
    for (exporter, domain), fields in zip(senders, layouts, strict=True):
        decode(decoder, message(9, [template(9, 256, fields)], domain=domain), exporter=exporter)
    for (exporter, domain), fields in zip(senders, layouts, strict=True):
        datagram = message(9, [data(256, fields, [[0, *RECORD, fields[0][1]]])], domain=domain)
        assert estimate(decode(decoder, datagram, exporter=exporter)) == 7


def test_after_a_restart_data_waits_for_the_new_template(decoder):
    decode(decoder, message(9, [template(9, 256, FIELDS[::-1])], sequence=900))
    assert not estimate(decode(decoder, message(9, [data(256, FIELDS, [RECORD])], uptime=5000)))
    assert estimate(decode(decoder, message(9, [template(9, 256, FIELDS)], uptime=5001, sequence=1))) == 7
    assert not troubles(decoder)


@pytest.mark.parametrize("number", [256, 2])
def test_withdrawal(decoder, number):
    sets = [template(10, 256, FIELDS), craft.flow_set(2, pack(">HH", number, 0)), data(256, FIELDS, [RECORD])]
    assert estimate(decode(decoder, message(10, sets))) + estimate(decoder.finish()) == 0
    assert decoder.counts()["sets_without_template"] == 1


@pytest.mark.parametrize(("encode", "step"), [(netflow5, 3), (netflow9, 1), (ipfix, 3)])
def test_lost_datagrams(decoder, encode, step):
    def send(*numbers):
        decode(
            decoder, *(encode([Flow()] * 3, sequence=(2**32 - 4 + step * each) % 2**32) for each in numbers)
        )

    send(0, 1, 3, 2, 4, 5, 6)
    assert not troubles(decoder)
    send(11)
    assert "lost 4 " in troubles(decoder)[f"loss {EXPORTER}"]


def test_a_silent_exporter(decoder):
    decode(decoder, netflow5([Flow()]))
    decode(decoder, at=CLOCK + 200)
    assert troubles(decoder) == {f"silent {EXPORTER}": f"Exporter {EXPORTER} has been silent for 200 s"}


@pytest.mark.parametrize("expanded", [False, True])
def test_sflow_records_of_every_kind(decoder, expanded):
    unknown = craft.tagged(4413 << 12 | 1, bytes(12))
    records = [
        [unknown, craft.raw_header(SYN_FRAME), unknown, craft.ip_data(Flow())],
        [craft.raw_header(SYN_PACKET, protocol=11)],
        [craft.raw_header(ipv6(6, tcp(bytes(900))), protocol=12)],
        [craft.ip_data(Flow())],
        [craft.ip_data(Flow("fe80::1", TARGET6))],
        [craft.raw_header(ARP_FRAME)],
    ]
    samples = [craft.flow_sample(each, interface=7, expanded=expanded) for each in records]
    rows = decode(decoder, craft.sflow([unknown, *samples], agent=OTHER)).samples.rows
    assert [address(row, "destination") for row in rows] == [TARGET, TARGET, TARGET6, TARGET, TARGET6]
    assert rows["ip_length"].tolist() == [40, 40, 960, 100, 100]
    assert set(rows[["packets", "time"]].tolist()) == {(1000, CLOCK * SECOND)}
    assert all(rows["known"] & SAMPLED)
    assert decoder.ports == {1: Port(OTHER, 7)}
    assert decoder.counts()["samples_without_ip"] == 1


def test_two_routers_on_one_path_count_once(decoder):
    sent = [Flow(source_port=port) for port in range(1, 21)]
    assert estimate(decode(decoder, netflow9(sent))) == 200
    assert estimate(decode(decoder, ipfix([*sent, Flow()]), exporter=OTHER)) == 10
    assert EXPORTER in troubles(decoder)[f"duplicates {OTHER}"]
    assert "collector.exporters" in troubles(decoder)[f"duplicates {OTHER}"]
    assert estimate(decode(decoder, ipfix(sent), exporter=OTHER, at=CLOCK + 100)) == 200  # a new route


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_ingress_and_egress_of_one_router_count_once(decoder, order):
    both = [netflow9([Flow()], extra=[(61, 1, direction)]) for direction in order]
    assert estimate(decode(decoder, *both * 3)) == 30


def test_sflow_sampled_on_the_way_in_and_out_counts_once(decoder):
    def sample(port, **where):
        return craft.flow_sample([craft.ip_data(Flow(source_port=port))], **where)

    samples = [sample(1), sample(2, source=2), sample(3, source=2, interface=5)]
    assert decode(decoder, craft.sflow(samples)).samples.rows["source_port"].tolist() == [1, 3]


def test_thinning_keeps_the_estimate(decoder):
    decoder.thin(8)
    decoded = decode(decoder, *[netflow5([Flow()] * 30)] * 1000)
    assert len(decoded.flows) < 5000
    assert estimate(decoded) == pytest.approx(300_000, rel=0.05)


@pytest.mark.parametrize(
    ("reason", "datagram"),
    [
        ("version", b""),
        ("version", b"GET / HTTP/1.1"),
        ("header", netflow5([Flow()])[:-1]),
        ("header", ipfix([Flow()])[:-1]),
        ("set", netflow9([Flow()])[:30]),
        ("template", message(10, [template(10, 256, [(8, 0)])])),
        ("record", message(10, [template(10, 256, [(82, VARIABLE)]), craft.flow_set(256, b"\x09abc")])),
        ("sample", craft.sflow_frames([SYN_FRAME])[:-4]),
    ],
)
def test_malformed_datagrams_are_counted(decoder, reason, datagram):
    assert estimate(decode(decoder, datagram, netflow5([Flow()]))) == 10
    assert {name: count for name, count in decoder.counts().items() if "malformed" in name and count} == {
        f"malformed_{reason}": 1
    }


def test_one_exporter_cannot_take_all_the_room(decoder):
    decode(decoder, *(message(10, [template(10, 256 + number, FIELDS)]) for number in range(3000)))
    assert len(json.loads(decoder.saved())["templates"]) == MAX_TEMPLATES // SHARES
    assert f"over-limit {EXPORTER}" in troubles(decoder)
    assert estimate(decode(decoder, ipfix([Flow()]), exporter=OTHER)) == 10


def test_idle_exporters_make_room(decoder):
    for number in range(2 * MAX_EXPORTERS):
        decode(decoder, netflow5([]), exporter=f"fd00::{number:x}")
    assert len(decoder.exporters()) <= MAX_EXPORTERS
    assert "over-limit" in troubles(decoder)
    for number in range(50):
        decode(decoder, netflow5([]), exporter=f"fd01::{number:x}", at=CLOCK + 4000)
    assert estimate(decode(decoder, netflow5([Flow()]), at=CLOCK + 4000)) == 10


@pytest.mark.parametrize("encode", [netflow9, ipfix])
def test_templates_and_rates_survive_a_restart(decoder, encode):
    sent = [Flow(), Flow("fe80::1", TARGET6)]
    first = decode(decoder, encode(sent, sampling=100), exporter=OTHER).flows
    restored = ExportDecoder()
    restored.restore(decoder.saved())
    assert decode(restored, encode(sent, templates=False), exporter=OTHER).flows.tolist() == first.tolist()


@pytest.mark.parametrize("damage", [(b"}]", b""), (b'"version": 1', b'"version": 2'), (b"[42]", b"[2]")])
def test_damaged_saved_templates_are_left_out(decoder, damage, caplog):
    decode(decoder, netflow9([Flow()]))
    restored = ExportDecoder()
    restored.restore(decoder.saved().replace(*damage))
    assert restored.saved() == ExportDecoder().saved()
    assert "learned again" in caplog.text


def test_a_capture_of_datagrams(decoder, tmp_path):
    sent = [netflow9([Flow()], templates=False), b"hello", netflow9([]), craft.sflow_frames([SYN_FRAME])]
    path, summary = tmp_path / "exports.pcap", InputSummary()
    path.write_bytes(craft.pcap((CLOCK + second, EXPORTER, each) for second, each in enumerate(sent)))
    decoded = list(read_exports([path], summary, decoder))
    assert sum(map(estimate, decoded)) == 1010
    assert np.concatenate([each.samples.rows for each in decoded])["time"] == (CLOCK + 3) * SECOND
    assert (summary.frames, summary.records, summary.skipped) == (4, 2, {"not-an-export": 1})
    path.write_bytes(craft.pcap([(CLOCK, EXPORTER, b"hello")]))
    with pytest.raises(InputError, match="no NetFlow, IPFIX or sFlow"):
        list(read_exports([path], InputSummary(), decoder))
