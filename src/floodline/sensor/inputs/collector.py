"""NetFlow, IPFIX and sFlow from the network, as a live input."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from ipaddress import ip_address, ip_network
from itertools import count
from typing import Self

from floodline.config.settings import Settings
from floodline.errors import InputError
from floodline.health import Health
from floodline.sensor.clock import Arrivals, Clock, TimeOrder
from floodline.sensor.inputs.receiver import SLOTS, Receiver, kernel_drops, listen_on
from floodline.sensor.inputs.source import LiveInput
from floodline.setting_types import endpoint_in_words
from floodline.store.store import Store
from floodline.traffic.addresses import Network
from floodline.traffic.exports.answers import WaitingAnswers
from floodline.traffic.exports.decoder import NO_DATA, NO_DATAGRAMS, ExportDecoder
from floodline.traffic.exports.senders import ranges_of
from floodline.traffic.exports.state import MAX_THINNING
from floodline.traffic.exports.troubles import RECENT, SILENCE, exporter_of
from floodline.traffic.record import SECOND, Batch, Bytes, Rows
from floodline.traffic.reports import as_batch

_ANYONE = (ip_network("0.0.0.0/0"), ip_network("::/0"))
_TEMPLATES_KEY = "templates"
_BURST_BYTES_A_SECOND, _LONGEST_PAUSE_SECONDS = 200e6, 0.04
_READ_SECONDS, _READ_CALLS = 0.03, 16  # either ends the reading of what came after a read began
_BEHIND = SECOND // 2  # this long behind doubles the thinning
_CALM = 5 * SECOND  # and this long without falling behind halves it


class Collector(LiveInput):
    name, has_every_packet = "collector", False

    @classmethod
    def open(cls, settings: Settings, store: Store, clock: Clock) -> Iterator[Self]:
        wanted = settings.collector
        decoder = ExportDecoder(sampling=wanted.sampling, default_sampling=wanted.default_sampling)
        if saved := store.kept(_TEMPLATES_KEY):
            decoder.restore(saved)
        yield cls(wanted.listen, wanted.exporters, decoder, clock)

    def __init__(
        self,
        listen: Sequence[tuple[str, int]],
        exporters: Sequence[Network],
        decoder: ExportDecoder,
        clock: Clock | None = None,
    ) -> None:
        self.description = ", ".join(f"flow exports on {endpoint_in_words(address)}" for address in listen)
        self._decoder, self._clock, self.ports = decoder, clock or Clock(), decoder.ports
        self._order, self._is_behind = TimeOrder(self._clock.now()), False
        self._now = self._started = self._behind_since = self._changed = self._last_behind = 0
        self._thinning, self._answers = 1, WaitingAnswers()
        self._refused = self._refused_at = self._drops = self._dropped_at = 0
        self._unlisted_sender = ""
        self._hosts = [host for host, _ in listen]
        self._allow(exporters)
        as_batch(decoder.decode(NO_DATA, NO_DATAGRAMS).flows)  # loads the kernels before datagrams can queue
        with ExitStack() as cleanup:
            ipv4_ports = {port for host, port in listen if ":" not in host}
            self._listeners = [
                cleanup.enter_context(listen_on(host, port, ipv6_only=port in ipv4_ports))
                for host, port in listen
            ]
            self._cleanup = cleanup.pop_all()
        self._receivers = [Receiver(listener, Arrivals(self._clock)) for listener in self._listeners]
        room = min(listener.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) for listener in self._listeners)
        self.pause_seconds = min(room / _BURST_BYTES_A_SECOND, _LONGEST_PAUSE_SECONDS)

    def reload(self, settings: Settings) -> None:
        self._allow(settings.collector.exporters)
        self._decoder.set_sampling(settings.collector.sampling, settings.collector.default_sampling)

    def saved(self) -> dict[str, bytes]:
        return {_TEMPLATES_KEY: self._decoder.saved()}

    def _allow(self, exporters: Sequence[Network]) -> None:
        """With none listed, anyone who can reach loopback may send."""
        if not exporters and (exposed := [host for host in self._hosts if not _is_loopback(host)]):
            raise InputError(
                f"to listen on {exposed[0]}, list the routers that may send in collector.exporters: "
                "anyone who can reach the collector can forge records"
            )
        self._allowed = ranges_of(exporters or _ANYONE)
        self._expected = {
            str(exporter.network_address) for exporter in exporters if exporter.num_addresses == 1
        }

    def addresses(self) -> list[tuple[str, int]]:
        """Where it listens, with the port that the system chose in place of 0."""
        return [listener.getsockname()[:2] for listener in self._listeners]

    def descriptors(self) -> list[int]:
        return [listener.fileno() for listener in self._listeners]

    def read(self, now: int) -> Iterator[Batch]:
        self._now, self._started = now, self._started or now
        self._is_behind = False
        self._decoder.set_wall_offset(self._clock.offset)
        deadline = time.monotonic() + _READ_SECONDS
        streams = (self._received(receiver, now, deadline) for receiver in self._receivers)
        for part in self._order.merged(streams):
            yield from self._decoded(part.data, part.rows)
        self._order.pass_until(now)
        yield from self._decoded(NO_DATA, NO_DATAGRAMS)  # time passes for the decoder too
        self._keep_up(now, is_behind=self._is_behind)

    def _received(self, receiver: Receiver, now: int, deadline: float) -> Iterator[Batch]:
        for calls in count(1):
            datagrams, refused = receiver.receive(self._allowed)
            if len(refused):
                self._refused += len(refused)
                self._refused_at, self._unlisted_sender = now, exporter_of(refused[0])
            yield Batch(datagrams, receiver.data)
            if len(datagrams) + len(refused) < SLOTS:
                break
            if receiver.latest >= now and (calls >= _READ_CALLS or time.monotonic() >= deadline):
                self._is_behind = True
                break
        receiver.arrivals.mark_read(now)

    def _decoded(self, data: Bytes, datagrams: Rows) -> Iterator[Batch]:
        decoded = self._decoder.decode(data, datagrams, self._order.reached)
        flows = self._answers.passed(decoded.flows, self._order.reached)
        if len((batch := as_batch(flows, decoded.samples)).rows):
            yield batch

    def _keep_up(self, now: int, *, is_behind: bool) -> None:
        thinning = self._thinning
        if is_behind:
            self._behind_since, self._last_behind = self._behind_since or now, now
            if now - max(self._behind_since, self._changed) >= _BEHIND:
                thinning = min(2 * thinning, MAX_THINNING)
        else:
            self._behind_since = 0
            if now - max(self._last_behind, self._changed) >= _CALM:
                thinning = max(thinning // 2, 1)
        if thinning != self._thinning:
            self._thinning, self._changed = thinning, now
            self._decoder.thin(thinning)

    def health(self) -> Health:
        decoder = self._decoder.health()
        if (drops := sum(map(kernel_drops, self._listeners))) > self._drops:
            self._drops, self._dropped_at = drops, self._now
        troubles = dict(decoder.troubles)
        if self._thinning > 1:
            troubles["overload"] = (
                f"The collector is overloaded: it keeps one record in {self._thinning} and scales its counts"
            )
        if self._drops and self._now < self._dropped_at + RECENT:
            troubles["kernel-drops"] = (
                f"The kernel has dropped {self._drops:,} datagrams that the collector did not read in time, "
                "so rates read low. Raise net.core.rmem_max, or sample at the routers"
            )
        if self._refused and self._now < self._refused_at + RECENT:
            troubles["unlisted"] = (
                f"Datagrams from {self._unlisted_sender} are dropped: it is not in collector.exporters"
            )
        if self._expected and self._now > self._started + SILENCE:
            for name in self._expected.difference(self._decoder.exporters()):
                troubles[f"silent {name}"] = f"Exporter {name} is listed, and has been silent since the start"
        counts = {
            "unlisted_datagrams": self._refused,
            "kernel_drops": self._drops,
            "late_datagrams": self._order.late,
        }
        return Health(decoder.counts | counts, troubles)

    def close(self) -> None:
        self._cleanup.close()


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_DGRAM)
    except OSError as error:
        raise InputError(f"cannot listen on {host}: {error.strerror}") from error
    return all(ip_address(address[0]).is_loopback for *_, address in found)
