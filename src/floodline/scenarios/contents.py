"""The first bytes of payloads, where a reader of the capture looks at them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from floodline.scenarios.packets import UDP_HEADER, Numbers
from floodline.scenarios.plan import Plan
from floodline.traffic.record import UDP, Bytes
from floodline.traffic.services import IPV4_HEADER

HTTP_REQUEST = b"GET / HTTP/1.1\r\nHost: www.example.com\r\nUser-Agent: Mozilla/5.0 (X11; Linux x86_64)\r\n"

_LONGEST_LABEL = 16
_PADDING_RECORD = 15  # an EDNS record and the head of its padding option


@dataclass(frozen=True, slots=True)
class Messages:
    start: Numbers
    length: Numbers
    size: Numbers  # of the whole payload

    def fields(self, message: Numbers) -> dict[str, Any]:
        return {
            "content_start": self.start[message],
            "content_length": self.length[message],
            "payload_length": self.size[message],
        }


class Names:
    """DNS names of the form host.domain.example, and messages about them."""

    def __init__(
        self, plan: Plan, count: int, domains: int, *, hosts: int = 0, same_length: bool = False
    ) -> None:
        self._plan, self._count = plan, count
        longest = plan.count(6, _LONGEST_LABEL)
        host, host_used = self._labels(hosts or count, longest if same_length else 2, longest)
        own = np.arange(count) % len(host)
        domain, domain_used = self._labels(domains, 4, 12)
        zone = plan.zipf_choices(count, domains, 0.8)
        ending = self._same(b"\x07example\x00")
        self._name = np.hstack([host[own], domain[zone], ending])
        self._used = np.hstack([host_used[own], domain_used[zone], np.ones(ending.shape, bool)])
        self._identifier = plan.rng.integers(65536, size=count)

    def questions(self, kind: int | Numbers) -> Messages:
        return self._messages(
            0x0100, kind, np.zeros(self._count, np.int64) if self._plan.chance(0.6) else None
        )

    def answers(self, kind: int | Numbers, sizes: Numbers, missing: Any = False) -> Messages:
        """Padded to `sizes`. A `missing` name does not exist."""
        return self._messages(0x8180 + 3 * np.asarray(missing), kind, sizes)

    def _messages(self, flags: Any, kind: int | Numbers, sizes: Numbers | None) -> Messages:
        extended = sizes is not None
        length = 12 + self._used.sum(axis=1) + 4 + _PADDING_RECORD * extended
        size = length if sizes is None else np.maximum(sizes, length)
        head = _big_endian(self._count, self._identifier, flags, 1, 0, 0, extended)
        tail = _big_endian(self._count, kind, 1)
        if extended:
            record = _big_endian(self._count, 41, 4096, 0, 0, size - length + 4, 12, size - length)
            tail = np.hstack([tail, self._same(b"\x00"), record])
        used = np.hstack([np.ones(head.shape, bool), self._used, np.ones(tail.shape, bool)])
        start = self._plan.store(np.hstack([head, self._name, tail])[used])
        return Messages(start + np.cumsum(length) - length, length, size)

    def _labels(self, count: int, shortest: int, longest: int) -> tuple[Bytes, Any]:
        labels = self._plan.rng.integers(ord("a"), ord("z") + 1, (count, longest + 1), np.uint8)
        labels[:, 0] = self._plan.rng.integers(shortest, longest + 1, count)
        return labels, np.arange(longest + 1) <= labels[:, :1]

    def _same(self, text: bytes) -> Bytes:
        return np.tile(np.frombuffer(text, np.uint8), (self._count, 1))


def gre_packets(plan: Plan, count: int, size: int) -> Messages:
    """GRE around UDP packets between random IPv4 addresses, with `size` bytes of payload."""
    length = IPV4_HEADER + UDP_HEADER + size
    addresses = plan.rng.integers(0x0100, 0xDF00, (4, count))
    header: list[Any] = [0x4500, length, plan.rng.integers(65536, size=count), 0, 64 << 8 | UDP]
    checksum = -(sum(header) + addresses.sum(axis=0)) % 0xFFFF
    ports = plan.rng.integers(49152, 65536, (2, count))
    packets = _big_endian(count, 0, 0x0800, *header, checksum, *addresses, *ports, UDP_HEADER + size, 0)
    starts = plan.store(packets.ravel()) + np.arange(count) * packets.shape[1]
    return Messages(starts, np.full(count, packets.shape[1]), np.full(count, 4 + length))


def _big_endian(count: int, *words: Any) -> Bytes:
    table = np.empty((count, len(words)), ">u2")
    for column, word in enumerate(words):
        table[:, column] = word
    return table.view(np.uint8)
