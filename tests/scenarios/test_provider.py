"""Whole networks, in memory and as their routers' exports."""

from collections import Counter
from ipaddress import ip_network

import numpy as np
import pytest

from floodline import InputError, simulate
from floodline.offline.inputs import Traffic
from floodline.scenarios import Flood, Provider
from floodline.scenarios.provider.attacks import FLOOD_VECTORS
from floodline.scenarios.provider.scene import EPOCH
from floodline.traffic.addresses import contains
from floodline.traffic.lenses import Exporter, going_to
from floodline.traffic.record import SAMPLED, SECOND, SYN, TCP, InputSummary, copy_of, joined
from floodline.traffic.reports import as_batch
from tests.scenarios.readers import SAME_FIELDS, assert_same, tshark
from tests.scenarios.test_simulate import command

SMALL = {"hosts": 500, "seconds": 30, "pps": 100_000}
STRICT = ["ip.check_checksum:TRUE"]


def samples(provider):
    return joined([batch.rows for batch in provider.samples()])


def written(folder, export, seed=3):
    """A provider, and its file."""
    result = simulate("provider", folder / "a.pcap", seed=seed, sample=1000, floods=6, export=export, **SMALL)
    return Provider(seed, sampling=1000, floods=6, directions=2, **SMALL), result.path


def read_back(path):
    summary = InputSummary()
    rows = joined([copy_of(batch.rows) for batch in Traffic([path], exports=True).batches(summary)])
    assert not summary.skipped
    return rows


def in_order(rows, fields):
    return rows.take(np.lexsort([rows[name] for name in fields]))


def test_the_seed_decides_a_provider():
    first, again, other = (samples(Provider(seed, seconds=5)) for seed in (1, 1, 2))
    assert_same(first, again, ("time", *SAME_FIELDS))
    assert len(first) != len(other)


@pytest.mark.parametrize("seed", range(8))
def test_samples_are_in_order_and_cross_the_site_s_edge(seed):
    provider = Provider(seed, seconds=20)
    rows = samples(provider)
    assert np.all(np.diff(rows["time"], prepend=EPOCH, append=EPOCH + 20 * SECOND) >= 0)
    assert np.all(rows["known"] & SAMPLED)
    assert np.array_equal(rows["packets"], provider.rates[rows["ingress"]])
    faces_the_site = np.isin(
        rows["ingress"], [n for n, port in provider.ports.items() if port.interface == 4]
    )
    assert np.array_equal(going_to(rows, provider.site), ~faces_the_site)
    assert faces_the_site.any() == (provider.directions == 2)
    assert all(any(contains(prefix, label.target) for prefix in provider.site) for label in provider.labels)


def test_the_rate_asked_for_is_the_mean_of_a_daily_cycle():
    scene = {"hosts": 2000, "seconds": 10, "pps": 2e7, "sampling": 100_000, "directions": 1, "floods": 0}
    # Each seed starts at another time of day.
    rates = [samples(Provider(seed, late=False, **scene))["packets"].sum() / 10 for seed in range(30)]
    assert np.mean(rates) == pytest.approx(2e7, rel=0.4)  # surges add to it
    assert max(rates) > 2 * min(rates)


def test_a_scene_starts_in_mid_traffic_with_heavy_tails():
    ratios = []
    for seed in range(5):
        provider = Provider(seed, hosts=20_000, seconds=60, pps=1e6, sampling=1000, late=False, floods=0)
        rows = samples(provider)
        counts = np.bincount((rows["time"] - EPOCH) // (5 * SECOND))
        ratios.append(counts[0] / counts[-1])
        hosts = np.sort(
            np.unique(rows["destination_low"][going_to(rows, provider.site)], return_counts=True)[1]
        )
        assert hosts[-200:].sum() > 0.2 * hosts.sum()  # one host in a hundred
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


def test_a_late_router_is_not_heard_before_it_appears():
    provider = Provider(sampling=(100, 2000), late=True, floods=0, **SMALL)
    appears, records = EPOCH + provider.routers[1].appears * SECOND, joined([*provider.records(Exporter())])
    for rows, time, rate in ((samples(provider), "time", "packets"), (records, "arrival", "sampling")):
        assert rows[time][rows[rate] == 100].min() < appears <= rows[time][rows[rate] == 2000].min()


def test_the_first_records_tell_of_the_time_before_the_start():
    provider = Provider(hosts=20_000, seconds=60, pps=2e6, sampling=1000, late=False, floods=0)
    flows = joined([*provider.records(Exporter())])
    assert np.all(np.diff(flows["arrival"], prepend=EPOCH) >= 0)
    long = flows.compress(flows["duration"] > 55 * SECOND)
    assert (long["arrival"] - long["age"] - long["duration"]).min() < EPOCH - 50 * SECOND
    assert np.bincount((long["arrival"] - EPOCH) // SECOND).max() < 0.1 * len(long)  # not all in step


@pytest.mark.parametrize("vector", [each for each in FLOOD_VECTORS if "-amp" not in each or each[0] in "cmn"])
def test_a_flood_yields_its_samples_at_its_labelled_rate(vector):
    flood = Flood(vector=vector, target="idle", samples_per_second=200, start=5, seconds=10, ramp=0)
    scene = {"hosts": 5000, "seconds": 20, "pps": 1, "sampling": (500, 4000), "late": False}
    provider = Provider(len(vector), floods=[flood], **scene)
    (label,), rows = provider.labels, samples(provider)
    hits = rows.compress(going_to(rows, [label.target]))
    assert (label.start, label.end) == pytest.approx((5, 15), abs=0.2)
    assert len(hits) == pytest.approx(2000, rel=0.1)
    assert hits["packets"].sum() / 10 == pytest.approx(label.pps, rel=0.1)
    assert np.mean(np.diff(hits["time"]) < SECOND // 5000) < 0.6  # a burst is seldom sampled twice


def test_thirty_floods_have_thirty_victims():
    provider = Provider(hosts=20_000, seconds=60, floods=[Flood(target="busy", samples_per_second=20)] * 30)
    assert len({label.target for label in provider.labels}) == 30


def test_ordinary_connections_open_with_a_small_share_of_syns():
    rows = samples(Provider(hosts=20_000, seconds=20, pps=2e6, sampling=1000, floods=0))
    assert 0.0005 < np.mean(rows["tcp_flags"][rows["protocol"] == TCP] == SYN) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_sflow_reads_back_as_the_samples(tmp_path, seed):
    provider, path = written(tmp_path, "sflow", seed)
    fields = (*SAME_FIELDS, "ip_length", "packets", "fragment", "known")
    assert_same(in_order(read_back(path), fields), in_order(samples(provider), fields), fields)


@pytest.mark.parametrize("seed", range(3))
def test_ipfix_reads_back_as_the_records(tmp_path, seed):
    provider, path = written(tmp_path, "netflow", seed)
    expected = as_batch(joined([*provider.records(Exporter())])).rows
    fields = ("time", *SAME_FIELDS[:7], "tcp_flags", "ip_length", "packets")
    assert_same(in_order(read_back(path), fields), in_order(expected, fields), fields)


def test_tshark_reads_the_sflow(tmp_path):
    provider, path = written(tmp_path, "sflow")
    fields = "sflow_245.agent", "sflow.flow_sample.sampling_rate", "sflow.flow_sample.index"
    found = Counter()
    for agent, rates, interfaces in tshark(
        path, "sflow && ip.checksum.status#1 == 1", *fields, settings=STRICT
    ):
        assert set(rates.split(",")) == {"1000"}
        found.update((agent, int(each)) for each in interfaces.split(","))
    assert found == Counter(provider.ports[each] for each in samples(provider)["ingress"].tolist())


def test_tshark_reads_the_ipfix(tmp_path):
    provider, path = written(tmp_path, "netflow")
    flows = joined([*provider.records(Exporter())])
    fields = "cflow.packets", "cflow.octets", "cflow.sampling_packet_space"
    lines = tshark(path, "cflow && !_ws.expert", *fields, settings=STRICT)
    packets, octets, spaces = ([int(x) for line in lines for x in line[n].split(",") if x] for n in range(3))
    assert (len(packets), sum(packets), sum(octets)) == (
        len(flows),
        flows["packets"].sum(),
        flows["bytes"].sum(),
    )
    assert set(spaces) == {999}


def test_the_command_writes_a_provider_and_names_its_prefixes(tmp_path):
    options = "--hosts 50 --seconds 20 --sample 512 --floods 2 --vector syn-flood --one-way --as netflow"
    result = command("provider", "-o", tmp_path / "a.pcap", *options.split())
    assert result.returncode == 0, result.stderr
    site = Provider(hosts=50).site
    assert all(str(prefix) in result.stderr for prefix in site)
    assert going_to(read_back(tmp_path / "a.pcap"), site).all()
    labels = [line.split(",") for line in (tmp_path / "a.labels.csv").read_text().splitlines()[1:]]
    assert [label[3] for label in labels] == ["syn-flood"] * 2
    assert all(any(contains(prefix, ip_network(label[0])) for prefix in site) for label in labels)


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("provider", {"hosts": 0}, "hosts must be between"),
        ("provider", {"sample": 0}, "sampling must be between"),
        ("provider", {"seconds": float("nan")}, "seconds must be between"),
        ("provider", {"floods": -1}, "floods must be between"),
        ("provider", {"vectors": ["http-flood"]}, "vector must be one of"),
        ("provider", {"export": "pcap"}, "one of sflow, netflow"),
        ("provider", {"tunnel": "gre"}, "tunnel does not apply"),
        ("provider", {"pps": 1e9, "sample": 1}, "pps divided by sampling"),
        ("provider", {"pps": 1, "sample": 1 << 24, "seconds": 1, "floods": 0}, "export nothing"),
        ("syn-flood", {"hosts": 5}, "hosts applies only to"),
    ],
)
def test_a_wrong_option_is_refused_and_nothing_is_written(tmp_path, scenario, options, message):
    with pytest.raises(InputError, match=message):
        simulate(scenario, tmp_path / "a.pcap", **options)
    assert not list(tmp_path.iterdir())
