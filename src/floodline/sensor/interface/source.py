"""A network interface as a source: both directions, for as long as it or one of its name exists."""

import socket
import sys
from collections.abc import Iterator

from floodline.errors import InputError
from floodline.health import Health
from floodline.sensor.interface.device import Device, addresses_of, find_device
from floodline.sensor.interface.overload import Overload
from floodline.sensor.interface.ring import Ring
from floodline.traffic.addresses import Network
from floodline.traffic.record import SECOND, Batch

_BETWEEN_LOOKS = SECOND // 4
_DROPS_ARE_NEWS = 10  # seconds


class Interface:
    pause = 0.04

    def __init__(self, name: str) -> None:
        self.name, self._device_name = f"interface {name}", name
        if sys.platform != "linux":
            raise InputError(
                f"{self.name}: capture needs Linux; elsewhere, use flow exports or capture files"
            )
        with socket.socket(type=socket.SOCK_DGRAM) as asking:
            device = find_device(name, asking)
        if not device:
            known = ", ".join(each for _, each in socket.if_nameindex())
            raise InputError(f"there is no interface {name!r}; this host has {known}")
        try:
            self._ring = Ring()
            self._bind(device)
        except PermissionError:
            raise InputError(f"{self.name}: capture needs the CAP_NET_RAW capability, or root") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot capture: {error.strerror}") from error
        self._overload, self._troubles = Overload(), dict[str, str]()
        self._looked_at: int | None = None
        self._stored = self._dropped = 0  # by the last look
        self._seconds_without_drops = 0.0
        self._look_at_link()

    def addresses(self) -> list[Network]:
        """The host's own on this interface, each a /32 or /128."""
        device = find_device(self._device_name, self._ring.socket)
        return addresses_of(device) if device else []

    def descriptors(self) -> list[int]:
        return [self._ring.socket.fileno()]

    def read(self, now: int) -> Iterator[Batch]:
        # A lost link leaves an error on the socket, which is readable until that is taken.
        self._ring.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if self._looked_at is None or now < self._looked_at:
            self._looked_at = now
        elif now - self._looked_at >= _BETWEEN_LOOKS:
            self._look_at_link()
            self._look_at_load((now - self._looked_at) / SECOND)
            self._looked_at = now
        return self._ring.batches()

    def health(self) -> Health:
        return Health(self._ring.counts(), dict(self._troubles))

    def close(self) -> None:
        self._ring.close()

    def _bind(self, device: Device) -> None:
        if not addresses_of(device):  # a mirror port: nothing on it is addressed to this host
            self._ring.be_promiscuous(device.number)
        self._ring.bind(self._device_name)

    def _look_at_link(self) -> None:
        device = find_device(self._device_name, self._ring.socket)
        state = "is gone" if not device else None if device.is_running else "is down"
        # Linux resumes by itself after a link was down, but not on a new device of the same name.
        if device and self._ring.socket.getsockname()[0] != self._device_name:
            try:
                self._bind(device)
            except OSError as error:
                state = f"cannot be opened ({error.strerror})"
        self._note("link", state and f"{self._device_name} {state}: nothing is seen on it until it is back.")

    def _look_at_load(self, seconds: float) -> None:
        ring, name = self._ring, self._device_name
        ring.count()
        stored, dropped = ring.stored - self._stored, ring.dropped - self._dropped
        self._stored, self._dropped = ring.stored, ring.dropped
        self._seconds_without_drops = 0 if dropped else self._seconds_without_drops + seconds
        if dropped:
            lost = f"{ring.dropped:,} so far"
            self._note("drops", f"The kernel dropped packets on {name} ({lost}), so its rates are too low.")
        elif self._seconds_without_drops > _DROPS_ARE_NEWS:
            self._note("drops", None)
        sampling = self._overload.sampling_after(seconds, stored, dropped, ring.sampling)
        if sampling != ring.sampling:
            ring.sample(sampling)
        said = f"{name} is overloaded: 1 packet in {ring.sampling:,} is read, and the counts are scaled up."
        self._note("sampling", said if ring.sampling > 1 else None)

    def _note(self, trouble: str, sentence: str | None) -> None:
        if sentence:
            self._troubles[trouble] = sentence
        else:
            self._troubles.pop(trouble, None)
