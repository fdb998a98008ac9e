import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from floodline.config.settings import OutputSettings
from floodline.errors import InputError
from floodline.health import Health
from floodline.sensor.metrics import MetricsServer, render_metrics
from floodline.sensor.status import Status
from tests.views.examples import crowd

PART = 'interface e"\n\\0'
STATUS = Status(5.0, {PART: Health({"not-ip frames": 7}, {"down": "It is down"})}, crowd(3).incidents)


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_a_scrape_is_answered_beside_an_idle_client():
    with (
        closing(MetricsServer(OutputSettings(metrics="0").metrics, lambda: STATUS)) as server,
        socket.create_connection(("127.0.0.1", server.port)),
        closing(HTTPConnection("127.0.0.1", server.port)) as client,
    ):
        for _ in range(20):  # more than it has places for at once
            client.request("GET", "/metrics")
            found = samples(client.getresponse().read())
        client.request("GET", "/")
        assert client.getresponse().status == 404
        with pytest.raises(InputError, match="in use"):
            MetricsServer(("127.0.0.1", server.port), lambda: STATUS)
    assert found["floodline_not_ip_frames_total", PART] == 7
    assert found["floodline_troubles", PART] == 1
    assert found["floodline_open_incidents", "outgoing"] == 0
    assert found["floodline_vector_peak_packets_per_second", "incoming", "snmp-amplification"] == 6000


def test_more_targets_make_no_more_series():
    few, many = (samples(render_metrics(Status(0, {}, crowd(count).incidents))) for count in (1, 100))
    assert few.keys() == many.keys()
    assert many["floodline_open_incidents", "incoming"] == 100
    by_severity = [
        many["floodline_severity_incidents", "incoming", each] for each in ("minor", "major", "critical")
    ]
    assert by_severity == [0, 19, 81]
