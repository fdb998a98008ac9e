"""The live inputs that the settings ask for, and what they say is protected."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from floodline.sensor.clock import Clock
from floodline.sensor.settings import Settings
from floodline.sensor.source import Source
from floodline.store.store import Store
from floodline.traffic.addresses import Network
from floodline.traffic.record import Port

if TYPE_CHECKING:
    from floodline.sensor.collector import Collector
    from floodline.sensor.interface.source import Interface
    from floodline.traffic.exports.decoder import ExportDecoder

TEMPLATES = "templates"
USUAL_ADDRESSES = tuple(("127.0.0.1", port) for port in (2055, 4739, 6343))


class Inputs:
    """Each kind of input is imported only if it is used, for the sake of memory."""

    def __init__(
        self, settings: Settings, store: Store, clock: Clock, cleanup: ExitStack, *given: Source
    ) -> None:
        self._given = given
        self.interfaces: list[Interface] = []
        self.collector: Collector | None = None
        self.decoder: ExportDecoder | None = None
        self.listening = settings.collector.listen or (
            () if settings.capture.interfaces or given else USUAL_ADDRESSES
        )
        if names := dict.fromkeys(settings.capture.interfaces):
            from floodline.sensor.interface import duplicates, source

            shared = duplicates.Duplicates(len(names))
            for number, name in enumerate(names):
                interface = source.Interface(name, clock, shared, number)
                self.interfaces.append(cleanup.enter_context(closing(interface)))
        if self.listening:
            from floodline.sensor import collector
            from floodline.traffic.exports import decoder

            wanted = settings.collector
            self.decoder = decoder.ExportDecoder(
                sampling=wanted.sampling, default_sampling=wanted.default_sampling
            )
            if saved := store.kept(TEMPLATES):
                self.decoder.restore(saved)
            self.collector = collector.Collector(self.listening, wanted.exporters, self.decoder, clock)
            cleanup.callback(self.collector.close)

    @property
    def sources(self) -> list[Source]:
        return [*self._given, *self.interfaces, *([self.collector] if self.collector else [])]

    @property
    def ports(self) -> dict[int, Port]:
        return self.decoder.ports if self.decoder else {}

    def adopt(self, settings: Settings) -> None:
        if self.collector and self.decoder:
            self.collector.allow(settings.collector.exporters)
            self.decoder.set_sampling(settings.collector.sampling, settings.collector.default_sampling)

    def protected(self, settings: Settings) -> tuple[Network, ...]:
        """By default the host's own addresses. With a mirror port or exports, every destination."""
        if settings.protect or self.collector:
            return settings.protect
        own = [interface.addresses() for interface in self.interfaces]
        return tuple(dict.fromkeys(each for addresses in own for each in addresses)) if all(own) else ()
