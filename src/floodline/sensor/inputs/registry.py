"""The live inputs that the settings ask for, and what they say is protected."""

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from floodline.config.settings import Settings
from floodline.errors import InputError
from floodline.sensor.clock import Clock
from floodline.sensor.inputs.source import LiveInput
from floodline.store.store import Store
from floodline.traffic.addresses import Network
from floodline.traffic.record import Port

if TYPE_CHECKING:
    from floodline.sensor.inputs.collector import Collector
    from floodline.sensor.inputs.goflow2 import Goflow2
    from floodline.sensor.inputs.interface.source import Interface
    from floodline.traffic.exports.decoder import ExportDecoder

TEMPLATES = "templates"
_STANDARD_INPUT = 0
USUAL_ADDRESSES = tuple(("127.0.0.1", port) for port in (2055, 4739, 6343))


class Inputs:
    """Each kind of input is imported only if it is used, for the sake of memory."""

    def __init__(
        self, settings: Settings, store: Store, clock: Clock, cleanup: ExitStack, *given: LiveInput
    ) -> None:
        self._given = given
        self.interfaces: list[Interface] = []
        self.collector: LiveInput | None = None  # of flow records: one of the next two
        self.goflow2: Goflow2 | None = None
        self._listener: Collector | None = None
        self.decoder: ExportDecoder | None = None
        self.listening = settings.collector.listen or (
            () if settings.capture.interfaces or settings.collector.goflow2 or given else USUAL_ADDRESSES
        )
        if names := dict.fromkeys(settings.capture.interfaces):
            from floodline.sensor.inputs.interface import duplicates, source

            shared = duplicates.Duplicates(len(names))
            for number, name in enumerate(names):
                interface = source.Interface(name, clock, shared, number)
                self.interfaces.append(cleanup.enter_context(closing(interface)))
        if settings.collector.goflow2:
            from floodline.sensor.inputs import goflow2

            if self.listening:
                raise InputError("flow records come from --goflow2 or from --listen, and not from both")
            self.collector = self.goflow2 = goflow2.Goflow2(_STANDARD_INPUT, settings.collector)
            cleanup.callback(self.collector.close)
        if self.listening:
            from floodline.sensor.inputs import collector
            from floodline.traffic.exports import decoder

            wanted = settings.collector
            self.decoder = decoder.ExportDecoder(
                sampling=wanted.sampling, default_sampling=wanted.default_sampling
            )
            if saved := store.kept(TEMPLATES):
                self.decoder.restore(saved)
            self._listener = collector.Collector(self.listening, wanted.exporters, self.decoder, clock)
            self.collector = self._listener
            cleanup.callback(self.collector.close)

    @property
    def sources(self) -> list[LiveInput]:
        return [*self._given, *self.interfaces, *([self.collector] if self.collector else [])]

    @property
    def ports(self) -> dict[int, Port]:
        reader = self.decoder or self.goflow2
        return reader.ports if reader else {}

    def adopt(self, settings: Settings) -> None:
        if settings.collector.goflow2 != bool(self.goflow2):
            raise InputError("a change of collector.goflow2 needs a restart")
        if self.goflow2:
            self.goflow2.settings = settings.collector
        if self._listener and self.decoder:
            self._listener.allow(settings.collector.exporters)
            self.decoder.set_sampling(settings.collector.sampling, settings.collector.default_sampling)

    def protected(self, settings: Settings) -> tuple[Network, ...]:
        """By default the host's own addresses. With a mirror port or exports, every destination."""
        if settings.protect or self.collector:
            return settings.protect
        own = [interface.addresses() for interface in self.interfaces]
        return tuple(dict.fromkeys(address for addresses in own for address in addresses)) if all(own) else ()
