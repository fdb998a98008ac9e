"""The habits of real exporters, each on crafted datagrams."""

import json

import numpy as np
import pytest

from floodline.traffic.exports.decoder import ExportDecoder
from floodline.traffic.record import (
    ACK,
    FIN,
    GUESSED_FLAGS,
    GUESSED_LENGTH,
    KNOWN_PORTS,
    LATER_FRAGMENT,
    SECOND,
    SYN,
    UNFRAGMENTED,
    Port,
    joined,
)
from floodline.traffic.reports import as_batch
from tests.exports import craft
from tests.exports.craft import CLOCK, EXPORTER, UPTIME, Flow, data, ipfix, message, netflow5, template
from tests.exports.decoding import address, decode, each_second, estimate
from tests.traffic.craft import SYN_FRAME

SOURCE, TARGET, OTHER = "198.51.100.7", "192.0.2.10", "203.0.113.2"
ENDS = [(8, 4, SOURCE), (12, 4, TARGET)]
KEY = [*ENDS, (4, 1, 17), (7, 2, 123), (11, 2, 4444)]
COUNTS = [(2, 4, 10), (1, 4, 4680)]


@pytest.fixture
def decoder():
    return ExportDecoder()


def record(*fields, version=10, **header):
    """A datagram of one record and its template. A field is (element, size, value)."""
    layout = [field[:2] for field in fields]
    sets = [template(version, 256, layout), data(256, layout, [[field[2] for field in fields]])]
    return message(version, sets, **header)


def span(start, end):
    return [(152, 8, round((CLOCK + start) * 1000)), (153, 8, round((CLOCK + end) * 1000))]


def reported(decoder, second, *fields, **options):
    return decode(decoder, record(*fields, clock=CLOCK + second, **options), at=CLOCK + second).flows


def key_of(flow):
    ports = flow[["source_port", "destination_port"]].item()
    return address(flow, "source"), address(flow, "destination"), *ports


@pytest.mark.parametrize(
    ("counts", "protocol", "length", "is_guessed"),
    [
        ([(298, 4, 10), (231, 4, 4400)], 17, 468, False),
        ([(298, 4, 10), (231, 4, 0)], 6, 40, True),
        ([(231, 4, 440)], 17, 468, True),
        ([(2, 4, 10), (352, 8, 4820)], 17, 468, False),
        ([(2, 4, 10), (1, 4, 640)], 6, 64, True),
        ([(2, 4, 10)], 17, 28, True),
    ],
)
def test_ways_of_counting_bytes(decoder, counts, protocol, length, is_guessed):
    (row,) = as_batch(reported(decoder, 0, *ENDS, (4, 1, protocol), *KEY[3:], *counts)).rows
    assert (row["ip_length"], bool(row["known"] & GUESSED_LENGTH)) == (length, is_guessed)


@pytest.mark.parametrize("timeout", [1, 10, 60, 300])
@pytest.mark.parametrize("began", [0, -21_600])
@pytest.mark.parametrize("are_totals", [False, True])
def test_a_kept_start_and_running_totals(decoder, timeout, began, are_totals):
    for end in range(timeout, 5 * timeout, timeout):
        packets = 100 * (end - began if are_totals else timeout)
        counts = [(86 if are_totals else 2, 8, packets), (85 if are_totals else 1, 8, 468 * packets)]
        (flow,) = reported(decoder, end, *KEY, *counts, *span(began, end))
        rate = flow["packets"] * SECOND / flow["duration"]
        assert rate <= 100
        if end > (2 if timeout == 1 else 1) * timeout:
            assert (rate, flow["duration"], flow["bytes"]) == (100, timeout * SECOND, 46_800 * timeout)


def test_totals_of_flows_that_begin_anew_count_whole(decoder):
    for end in (60, 120):
        (flow,) = reported(decoder, end, *KEY, (86, 8, 10 * end), (85, 8, 4680 * end), *span(end - 60, end))
        assert flow[["packets", "duration"]].item() == (10 * end, 60 * SECOND)


def test_twin_flows_are_not_taken_for_one_that_goes_on(decoder):
    flows = [reported(decoder, end, *KEY, *COUNTS, *span(0, end))[0] for end in (60, 62)]
    assert [flow["duration"] for flow in flows] == [60 * SECOND] * 2


def test_reports_without_times_cover_the_time_between_them(decoder):
    flows = [reported(decoder, end, *KEY, *COUNTS)[0] for end in (0, 300, 600)]
    assert [flow["duration"] // SECOND for flow in flows] == [60, 300, 300]


def asa(decoder, second, event, *counts, start=0):
    times = [(152, 8, (CLOCK + start) * 1000), (323, 8, (CLOCK + second) * 1000)]
    return reported(decoder, second, *ENDS, (4, 1, 6), *KEY[3:], event, *times, *counts, version=9)


def test_a_teardown_counts_only_if_no_update_came_before_it(decoder):
    update, teardown = (233, 1, 5), (233, 1, 2)
    parts = [asa(decoder, second, update, (298, 4, 600), (231, 4, 6000)) for second in (60, 120)]
    parts.append(asa(decoder, 120, teardown, (298, 4, 1200), (231, 4, 12_000)))
    parts.append(asa(decoder, 130, teardown, (298, 4, 7), (231, 4, 70), start=125))
    assert joined(parts)[["packets", "duration"]].tolist() == [(600, 60 * SECOND)] * 2 + [(7, 5 * SECOND)]


@pytest.mark.parametrize("element", [233, 40005])
def test_a_denied_flow_is_one_packet_of_which_little_is_known(decoder, element):
    assert not len(asa(decoder, 0, (element, 1, 1)))
    (row,) = as_batch(asa(decoder, 0, (element, 1, 3))).rows
    assert row[["packets", "tcp_flags"]].item() == (1, SYN)
    assert row["known"] & GUESSED_FLAGS and row["known"] & GUESSED_LENGTH


@pytest.mark.parametrize(("protocol", "ports"), [(17, (53, 999)), (6, (80, 81))])
def test_ports_in_each_protocols_own_elements(decoder, protocol, ports):
    fields = [(180, 2, 53), (181, 2, 999), (182, 2, 80), (183, 2, 81)]
    (flow,) = reported(decoder, 0, *ENDS, (4, 1, protocol), *fields, *COUNTS)
    assert key_of(flow)[2:] == ports


def test_ports_of_zero_are_fragments_only_from_a_router_that_gives_ports(decoder):
    portless = [Flow(source_port=0, destination_port=0, protocol=each, tcp_flags=ACK) for each in (17, 6)]
    rows = as_batch(decode(decoder, ipfix(portless)).flows).rows
    assert not (rows["fragment"] | rows["known"] & KNOWN_PORTS).any()
    flows = decode(decoder, ipfix([Flow(), *portless])).flows
    assert flows["fragment"].tolist() == [UNFRAGMENTED, LATER_FRAGMENT, UNFRAGMENTED]


def test_direction_means_nothing_where_input_equals_output(decoder):
    both = [Flow(), Flow(TARGET, SOURCE)]
    sent = [ipfix([flow], extra=[(14, 4, 1), (61, 1, side)]) for side, flow in enumerate(both)]
    assert estimate(decode(decoder, *sent)) == 20


@pytest.mark.parametrize(
    ("outer", "protocol", "around"),
    [
        ([(27, 16, "2001:db8::1"), (28, 16, "2001:db8::2")], 4, 40),
        ([(8, 4, "203.0.113.5"), (12, 4, "203.0.113.6")], 4, 20),
        ([(8, 4, "203.0.113.5"), (12, 4, "203.0.113.6")], 47, 24),
    ],
)
def test_the_inner_header_is_the_flow(decoder, outer, protocol, around):
    head = [(2, 4, 10), (1, 4, 10 * (468 + around)), *outer, (7, 2, 0), (11, 2, 0), (4, 1, protocol)]
    (flow,) = reported(decoder, 0, *head, *KEY)
    assert (*key_of(flow), flow["protocol"], flow["bytes"]) == (SOURCE, TARGET, 123, 4444, 17, 4680)
    assert bool(flow["known"] & GUESSED_LENGTH) == (protocol == 47)


def test_an_empty_inner_header_leaves_the_outer(decoder):
    (flow,) = reported(decoder, 0, *COUNTS, *KEY, *((element, size, 0) for element, size, _ in KEY))
    assert (*key_of(flow), flow["bytes"]) == (SOURCE, TARGET, 123, 4444, 4680)


@pytest.mark.parametrize("outer", [TARGET, "10.0.0.250"])
@pytest.mark.parametrize("router", ["mikrotik", "fortigate"])
def test_behind_nat_an_answer_matches_its_question(decoder, outer, router):
    inner, none = "192.168.1.5", "0.0.0.0"
    elements = [(8, 4), (12, 4), (7, 2), (11, 2), (225, 4), (226, 4), (227, 2), (228, 2)]
    question, answer = {
        "mikrotik": [
            (inner, SOURCE, 5000, 53, outer, SOURCE, 6000, 53),
            (SOURCE, outer, 53, 6000, SOURCE, inner, 53, 5000),
        ],
        "fortigate": [
            (inner, SOURCE, 5000, 53, outer, none, 6000, 0),
            (SOURCE, inner, 53, 5000, none, outer, 0, 6000),
        ],
    }[router]
    keys = []
    for values in (question, answer):
        fields = [(*element, value) for element, value in zip(elements, values, strict=True)]
        keys.append(key_of(reported(decoder, 0, *fields, (4, 1, 17), *COUNTS)[0]))
    assert keys == [(outer, SOURCE, 6000, 53), (SOURCE, outer, 53, 6000)]


def test_netflow_lite(decoder):
    sent = record(
        (34, 4, 32), (103, 2, len(SYN_FRAME)), (104, len(SYN_FRAME), int.from_bytes(SYN_FRAME)), version=9
    )
    assert decode(decoder, sent).samples.rows[["packets", "ip_length"]].tolist() == [(32, 40)]


@pytest.mark.parametrize(
    ("field", "rate"),
    [
        *((rate, rate) for rate in (1000, 16_384, 20_000, 32_768, 50_000, 65_535)),
        *((mode << 14 | rate, rate) for mode in (1, 2, 3) for rate in (1, 16, 100, 512, 1000, 8192)),
    ],
)
def test_netflow5_rates_with_and_without_a_mode(decoder, field, rate):
    assert decode(decoder, netflow5([Flow()], sampling=field)).flows["sampling"] == rate


def test_a_netflow5_mode_without_sampling(decoder):
    sent = [Flow(), Flow(protocol=6, tcp_flags=SYN | ACK | FIN)]
    assert estimate(decode(decoder, netflow5(sent, sampling=2 << 14))) == 20


@pytest.mark.parametrize("rate", [1, 100, 1000])
def test_a_byte_swapped_rate(decoder, rate):
    (flow,) = reported(decoder, 0, *KEY, *COUNTS, (34, 4, int.from_bytes(rate.to_bytes(4, "little"))))
    assert flow["sampling"] == rate
    assert list(decoder.health().troubles) == [f"swapped-rate {EXPORTER}"]


def test_a_time_in_whole_seconds_covers_its_second(decoder):
    sent = record(*KEY, (2, 4, 1), (1, 4, 468), (150, 4, CLOCK - 2), (151, 4, CLOCK - 2))
    (flow,) = decode(decoder, sent, at=CLOCK + 0.5).flows
    assert (flow["arrival"] - flow["age"], flow["duration"]) == ((CLOCK - 1) * SECOND, SECOND)


@pytest.mark.parametrize("times", [[], span(-90_000, -90_000), span(9000, 9000), [(22, 4, 5), (21, 4, 5)]])
@pytest.mark.parametrize("period", [1, 10, 60])
def test_flushes_without_usable_times_never_read_high(decoder, times, period):
    """100 one-packet flows a second."""
    fields = [*KEY, (2, 4, 1), (1, 4, 468), *times]
    layout, values = [field[:2] for field in fields], [field[2] for field in fields]
    sets, parts = [template(10, 256, layout), data(256, layout, [values] * 100)], []
    for second in range(0, 180, period):
        parts.append(
            decode(decoder, *[message(10, sets, clock=CLOCK + second)] * period, at=CLOCK + second).flows
        )
    rates = each_second(as_batch(joined(parts)).rows)
    assert 90 <= rates[-120:].mean() <= rates.max() <= 125


def sampled(number, *, pool, drops):
    return craft.flow_sample([craft.raw_header(SYN_FRAME)], rate=100, sequence=number, pool=pool, drops=drops)


@pytest.mark.parametrize(
    ("pool", "drops", "factor"), [(1000, 9, 10), (0, 9, 10), (100, 9, 10), (101, 9, 1), (1000, 0, 1)]
)
def test_samples_stand_for_those_that_their_agent_dropped(decoder, pool, drops, factor):
    first = 2**32 - 500  # the counters wrap
    samples = [
        sampled(n, pool=(first + n * pool) % 2**32, drops=(first + n * drops) % 2**32) for n in range(300)
    ]
    rows = decode(decoder, craft.sflow(samples)).samples.rows
    assert rows["packets"][100:].mean() == pytest.approx(100 * factor, rel=0.02)
    assert (f"agent-drops {EXPORTER}" in decoder.health().troubles) == bool(drops)


def test_agents_behind_one_relay():
    agents = ["203.0.113.50", "2001:db8::51", "0.0.0.0"]
    decoder = ExportDecoder(sampling={agents[0]: 7, EXPORTER: 9})
    samples = [[craft.flow_sample([craft.ip_data(Flow(source_port=port))])] for port in (1, 2, 3)]
    sent = [craft.sflow(each, agent=agent) for each, agent in zip(samples, agents, strict=True)]
    assert decode(decoder, *sent[:2]).samples.rows["packets"].tolist() == [7, 9]
    assert set(decoder.exporters()) == {*agents[:2], EXPORTER}
    decode(decoder, sent[2])
    assert decoder.ports == {number: Port(name, 1) for number, name in enumerate((*agents[:2], EXPORTER), 1)}


LAYOUTS = [[(8, 4), (12, 4), (2, 4), (1, 4)], [(8, 4), (12, 4), (1, 4), (2, 4)]]


@pytest.mark.parametrize(
    ("version", "ports", "uptimes"),
    [
        (10, (1, 2), (0, 0)),
        (9, (1, 2), (5000, 5000)),
        (9, (1, 1), (UPTIME, 5000)),
        (9, (1, 1), (5000, UPTIME)),
    ],
)
def test_two_processes_on_one_address(decoder, version, ports, uptimes):
    counted = []
    for turn in range(4):
        for layout, counts, port, uptime in zip(LAYOUTS, [(7, 700), (300, 3)], ports, uptimes, strict=True):
            sets = [template(version, 256, layout)] * (turn == 0) + [
                data(256, layout, [[SOURCE, TARGET, *counts]])
            ]
            sent = message(version, sets, uptime=uptime + 1000 * turn, sequence=turn)
            counted.append(estimate(decode(decoder, sent, at=CLOCK + turn, ports=port)))
    assert counted == [7, 3] * 4
    assert list(decoder.health().troubles) == [f"no-rate {EXPORTER}"]
    assert not json.loads(decoder.saved())["templates"]  # nobody could say whose it is


def test_a_process_does_not_use_the_template_of_another(decoder):
    decode(decoder, ipfix([Flow()]), ports=1)
    decode(decoder, message(10, []), ports=2)
    decode(decoder, ipfix([Flow()], sequence=1), ports=1)
    assert not estimate(decode(decoder, ipfix([Flow()], templates=False), ports=2))


@pytest.mark.parametrize("step", [0, 1])
def test_an_exporter_that_sends_each_datagram_from_a_new_port(decoder, step):
    sent = [ipfix([Flow()], templates=not number, sequence=step * number) for number in range(100)]
    assert [estimate(decode(decoder, each, ports=port)) for port, each in enumerate(sent)] == [10] * 100


def test_templates_saved_in_the_first_format_open(decoder):
    fields = {
        "source_ipv4": [8, 0, 0, 4],
        "destination_ipv4": [12, 0, 4, 4],
        "packets": [2, 0, 8, 4],
        "bytes": [1, 0, 12, 4],
    }
    key = {"exporter": EXPORTER, "scope": 10 << 32, "number": 256}
    rate = {"exporter": EXPORTER, "scope": 2 << 40, "number": 0, "rate": 50}
    saved = {
        "version": 1,
        "templates": [key | {"options": False, "runs": [16], "fields": fields}],
        "rates": [rate],
    }
    decoder.restore(json.dumps(saved).encode())
    assert json.loads(decoder.saved()) == saved
    assert (
        estimate(decode(decoder, message(10, [data(256, LAYOUTS[0], [[SOURCE, TARGET, 7, 700]])]), ports=5))
        == 350
    )


def test_a_flow_that_moves_counts_at_once_and_one_on_two_routers_counts_once(decoder):
    def counted(exporter, start, end):
        sent = ipfix([Flow(duration=end - start)], clock=CLOCK + end)
        return bool(estimate(decode(decoder, sent, exporter=exporter, at=CLOCK + end)))

    on_both = [(EXPORTER, 0, 60), (OTHER, 20, 80), (EXPORTER, 60, 120), (OTHER, 80, 140)]
    assert [counted(*each) for each in on_both] == [True, False, True, False]
    assert counted(EXPORTER, 120, 150) and counted(OTHER, 150, 165)


@pytest.mark.parametrize("protocol", ["sflow", "ipfix"])
@pytest.mark.parametrize("sources", [100, 1 << 24])
@pytest.mark.parametrize("in_series", [True, False])
def test_a_flood_that_two_routers_sample(decoder, protocol, sources, in_series):
    """20,000 packets a second, sampled 1 in 50. They pass both routers, or each source's pass one."""
    random, counted = np.random.default_rng(0), []
    for step in range(100):
        now, numbers, packets = CLOCK + step / 10, random.integers(sources, size=2000), 0
        for side, exporter in enumerate((EXPORTER, OTHER)):
            is_sampled = (random.integers(50, size=2000) == 0) & (in_series | (numbers % 2 == side))
            names = [f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in numbers[is_sampled]]
            flows = [Flow(name, packets=1, bytes=40, duration=0) for name in names]
            if protocol == "ipfix":
                sent = ipfix(flows, sampling=50, clock=now)
            else:
                sent = craft.sflow(
                    [craft.flow_sample([craft.ip_data(each)], rate=50) for each in flows], agent=exporter
                )
            packets += estimate(decode(decoder, sent, exporter=exporter, at=now))
        counted.append(packets)
    assert np.mean(counted[20:]) == pytest.approx(2000, rel=0.15)
