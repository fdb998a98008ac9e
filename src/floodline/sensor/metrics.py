"""Prometheus metrics. No label holds an address or anything else that traffic could multiply."""

import re
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import product
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from floodline.detection.results import Severity
from floodline.detection.words import direction_of, largest_vector
from floodline.errors import InputError
from floodline.sensor.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_DIRECTIONS = "incoming", "outgoing"
_MOST_COUNTS = 200  # of one part
_MOST_CONNECTIONS = 16


def render_metrics(status: Status) -> bytes:
    """In Prometheus's text format, of type `CONTENT_TYPE`."""
    return generate_latest(_Snapshot(status))


@dataclass(frozen=True, slots=True)
class _Snapshot:
    status: Status

    def collect(self) -> Iterator[Metric]:
        started = self.status.started_seconds
        yield GaugeMetricFamily("floodline_start_time_seconds", "When the sensor started", started)
        yield from self._incidents()
        yield from self._observations()
        yield from self._parts()
        yield from ProcessCollector(pid=lambda: self.status.process, registry=None).collect()

    def _incidents(self) -> Iterator[Metric]:
        incidents = self.status.incidents
        opened = GaugeMetricFamily("floodline_open_incidents", "Incidents open now", labels=["direction"])
        for direction in _DIRECTIONS:
            opened.add_metric([direction], sum(direction_of(incident) == direction for incident in incidents))
        yield opened
        graded = GaugeMetricFamily(
            "floodline_severity_incidents", "Open incidents, by severity", labels=["direction", "severity"]
        )
        counts = Counter((direction_of(incident), incident.severity) for incident in incidents)
        for direction, severity in product(_DIRECTIONS, Severity):
            graded.add_metric([direction, severity.value], counts[direction, severity])
        yield graded
        for name, meaning, amounts in (
            ("incidents", "Open incidents", [1] * len(incidents)),
            ("peak_packets_per_second", "Summed peaks of open incidents", [i.peak_pps for i in incidents]),
            ("peak_bits_per_second", "Summed peaks of open incidents", [i.peak_bps for i in incidents]),
        ):
            sums: Counter[tuple[str, str]] = Counter()
            for incident, amount in zip(incidents, amounts, strict=True):
                sums[direction_of(incident), largest_vector(incident)] += amount
            family = GaugeMetricFamily(
                f"floodline_vector_{name}", f"{meaning}, by largest vector", labels=["direction", "vector"]
            )
            for labels, amount in sums.items():
                family.add_metric(labels, amount)
            yield family

    def _observations(self) -> Iterator[Metric]:
        status = self.status
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, meaning, label, counts in (
            (gauge, "open_observations", "Observations open now", "kind", status.open_observations),
            (counter, "observations", "Observations begun", "kind", status.observations),
            (counter, "suppressed", "Suspicions without an incident", "reason", status.suppressed),
        ):
            family = kind(f"floodline_{name}", meaning, labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family

    def _parts(self) -> Iterator[Metric]:
        troubles = GaugeMetricFamily("floodline_troubles", "What is wrong now", labels=["part"])
        counts: dict[str, Counter[str]] = {}
        for part, health in self.status.parts.items():
            troubles.add_metric([part], len(health.troubles))
            for name, number in list(health.counts.items())[:_MOST_COUNTS]:
                counts.setdefault(re.sub(r"[^a-z0-9]+", "_", name.lower()), Counter())[part] += number
        yield troubles
        for name, by_part in counts.items():
            meaning = f"Count of {name.replace('_', ' ')}"
            family = CounterMetricFamily(f"floodline_{name}_total", meaning, labels=["part"])
            for part, number in by_part.items():
                family.add_metric([part], number)
            yield family


class MetricsServer(ThreadingTCPServer):
    """Serves /metrics on threads of its own, where there may be no console.

    prometheus-client's server keeps a thread for each idle connection: 200 for 200, against 16 here.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: tuple[str, int], status: Callable[[], Status]) -> None:
        host, port = address[0] or "127.0.0.1", address[1]
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.status, self._places = status, threading.Semaphore(_MOST_CONNECTIONS)
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {host} port {port}: {error.strerror}") from error
        self.port: int = self.socket.getsockname()[1]
        threading.Thread(target=self.serve_forever, args=(0.2,), name="metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client has gone
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 5

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        body = render_metrics(self.server.status())
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not logged."""
