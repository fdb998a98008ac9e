"""`floodline.watch`: the detector as a service on live traffic."""

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from floodline.arguments import AnyPath, as_networks, as_words
from floodline.config.settings import load_settings
from floodline.console.process import ConsoleProcess
from floodline.console.token import TOKEN_FILE
from floodline.detection.results import Event, ObservationEvent
from floodline.sensor.service import Sensor, targets_in_words
from floodline.traffic.addresses import Network

log = logging.getLogger(__name__)


def watch(
    *,
    interface: str | Iterable[str] = (),
    listen: str | Iterable[str] = (),
    goflow2: bool = False,
    protect: str | Network | Iterable[str | Network] = (),
    config: AnyPath | None = None,
    state: AnyPath | None = None,
    model: AnyPath | None = None,
    metrics: str | None = None,
    console: str | None = None,
    on_console: Callable[[str], None] = lambda url: None,
    on_event: Callable[[Event], None] = lambda event: None,
    on_observation: Callable[[ObservationEvent], None] = lambda event: None,
    stop: threading.Event | None = None,
    reload: threading.Event | None = None,
) -> None:
    """Watch interfaces and flow exports until `stop` is set. Setting `reload` reads `config` again.

    The arguments override the settings file. `on_event` is called on another thread, after each event
    was stored. Troubles go to the `floodline` logger. Raises `InputError` if it cannot start.
    With `goflow2`, it reads that collector's JSON lines from standard input. If they end and there is no
    other input, it sets `stop`.
    `on_console` gets the console's address with the token in it, which is never logged.
    `on_observation` hears likewise of the start and the end of each scan, outage or other observation.
    """
    load = partial(
        load_settings,
        Path(config) if config else None,
        interfaces=as_words(interface),
        listen=as_words(listen),
        goflow2=goflow2,
        protect=tuple(map(str, as_networks(protect))),
        state=Path(state) if state else None,
        model=Path(model) if model else None,
        metrics=metrics,
        console=console,
    )
    with ExitStack() as cleanup:
        sensor = Sensor(load, on_event, cleanup, on_observation=on_observation)
        if sensor.console.listen:
            on_console(_open_console(sensor, cleanup))
        stop = stop or threading.Event()
        if sensor.inputs.goflow2 and not sensor.inputs.interfaces:
            sensor.inputs.goflow2.on_end = partial(_stop_without_input, stop)
        log.warning(_greeting(sensor))
        sensor.run(stop, reload or threading.Event())


def _stop_without_input(stop: threading.Event) -> None:
    log.warning("Standard input has ended, so the sensor stops")
    stop.set()


def _open_console(sensor: Sensor, cleanup: ExitStack) -> str:
    served = cleanup.enter_context(closing(ConsoleProcess(sensor)))
    log.warning("The console is at %s and its token is in %s", served.url, sensor.folder / TOKEN_FILE)
    if not served.is_local:
        log.warning("The console speaks plain HTTP: reach it only through a VPN, SSH or a TLS proxy")
    return served.url_with_token


def _greeting(sensor: Sensor) -> str:
    inputs = [interface.name for interface in sensor.inputs.interfaces]
    inputs += [
        f"flow exports on {f'[{host}]' if ':' in host else host}:{port}"
        for host, port in sensor.inputs.listening
    ]
    inputs += ["goflow2's records on standard input"] if sensor.inputs.goflow2 else []
    return f"Watching {', '.join(inputs)} for floods on {targets_in_words(sensor.protected)}"
