"""`floodline watch` beside a real server, with real clients and real exporters."""

import pytest

import floodline
from floodline.scenarios import generate
from testbed.clients import Clients
from testbed.processes import wait_for
from testbed.replay import from_attacker, replay, write_whole
from testbed.services import Sensor, dns_server, flow_exporter, recorder, sflow_exporter, web_server
from testbed.site import PROTECTED, site
from tests.learn.test_sequences import QUICK, scene
from tests.needs import program


@pytest.fixture
def bed(namespaces):
    for name in ("nginx", "dnsmasq", "softflowd", "pmacctd", "tcpdump"):
        program(name)
    with site() as bed:
        web_server(bed.server.host)
        dns_server(bed.server.host)
        yield bed


def sensors_on(bed, **options):
    protect = [f"--protect={each}" for each in PROTECTED]
    sensors = {name: Sensor(bed.mirror.host, *protect, *its) for name, its in options.items()}
    for sensor in sensors.values():
        sensor.ready()
    return sensors


def findings(sensor):
    """Of the whole run, which this ends."""
    assert sensor.process.stop() == 0, sensor.process.errors()
    return [(each["target"], [vector["name"] for vector in each["vectors"]]) for each in sensor.incidents()]


def sequence_model(folder):
    for seed in range(12):
        capture, labels = scene(folder, "syn-flood", seed)
        floodline.windows(capture, folder / f"{seed}.parquet", labels=labels)
    return floodline.train(sorted(folder.glob("*.parquet")), folder / "judge", **QUICK).model


def test_one_flood_is_the_same_from_every_input_and_to_a_sequence_model(bed, tmp_path):
    flood = generate("syn-flood", seed=7, pps=20_000, seconds=6, ramp=0, shape="steady", port=80)
    capture = write_whole(from_attacker(flood), tmp_path / "flood.pcap")
    [in_file] = floodline.detect(capture).incidents
    expected = [(str(in_file.target), [vector.name for vector in in_file.vectors])]
    assert expected == [("192.0.2.10/32", ["syn-flood"])]

    sensors = sensors_on(
        bed,
        interface=["--interface=mirror"],
        sequences=["--interface=mirror", f"--model={sequence_model(tmp_path)}"],
        sflow=["--listen=127.0.0.1:6343"],
        netflow=["--listen=127.0.0.1:2055"],
        ipfix=["--listen=127.0.0.1:4739"],
    )
    sflow_exporter(bed.mirror, 1000, 6343)
    flow_exporter(bed.mirror, 9, 2055)
    flow_exporter(bed.mirror, 10, 4739)
    replay(bed.attacker, capture, pps=20_000).finish()
    for sensor in sensors.values():
        sensor.wait_for_incident(30)
    assert {name: findings(sensor) for name, sensor in sensors.items()} == dict.fromkeys(sensors, expected)


def test_real_ordinary_load_is_quiet_and_an_ipv6_flood_on_it_is_found(bed, tmp_path):
    flood = generate("ntp-amplification", seed=7, ipv6=True, pps=5000, seconds=2, ramp=0, shape="steady")
    capture = write_whole(from_attacker(flood), tmp_path / "flood.pcap")
    sensors = sensors_on(bed, interface=["--interface=mirror"], ipfix=["--listen=127.0.0.1:4739"])
    flow_exporter(bed.mirror, 10, 4739)
    tcpdump = recorder(bed.mirror, ordinary := tmp_path / "ordinary.pcap")
    clients = Clients(bed.clients.host, load=2)
    wait_for(lambda: "bulk" in (so_far := clients.outcomes()) and so_far["web"].attempts > 500, "the visits")
    tcpdump.stop()
    assert set(clients.outcomes()) == {"web", "bulk", "dns"}
    assert all(outcome.success_rate > 0.95 for outcome in clients.outcomes().values())
    assert not any(sensor.events() for sensor in sensors.values())

    replay(bed.attacker, capture, pps=5000).finish()
    for sensor in sensors.values():
        sensor.wait_for_incident(30)
        assert findings(sensor) == [("2001:db8::10/128", ["ntp-amplification"])]
    clients.stop()
    recorded = floodline.detect(ordinary)
    assert recorded.input.frames > 10_000 and not recorded.incidents
