"""The demo: the console on a simulated attack, with a real sensor and an enforcer in a dry run."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from floodline.config.loading import load_settings
from floodline.enforcer.service import run_enforcer
from floodline.scenarios import generate, overlay, write
from floodline.sensor.inputs.playback import Playback
from floodline.sensor.service import Sensor

_NOTICE = "Demo: the traffic is simulated, and rules are only a dry run."
_SKIPPED_SECONDS = 28  # of the quiet lead-in. The rest is enough to learn the usual rate
_CALM_SECONDS = 60  # more after the floods, so that the incident ends before it is played again
_SETTINGS = """
protect = ["192.0.2.0/24"]
outgoing = false
state = "state"
[console]
listen = "127.0.0.1:0"
[[mitigation.backends]]
kind = "nftables"
[[mitigation.policies]]
approval = true
"""


def run_demo(console: str | None, on_ready: Callable[[str], None], stop: threading.Event) -> None:
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="floodline-demo-")))
        (config := folder / "floodline.toml").write_text(_SETTINGS)
        load = partial(load_settings, config, console=console)
        load()  # a mistyped address is refused before the slow part
        _write_traffic(capture := folder / "demo.pcap")
        sensor = Sensor(load, lambda event: None, cleanup, cleanup.enter_context(closing(Playback(capture))))
        served = sensor.open_console(_NOTICE)
        thread, no_reload = cleanup.enter_context(ThreadPoolExecutor(1)), threading.Event()
        enforcing = thread.submit(run_enforcer, config, state=None, stop=stop, reload=no_reload)
        enforcing.add_done_callback(lambda _: stop.set())
        cleanup.callback(stop.set)
        on_ready(served.url_with_token)
        sensor.run(stop, no_reload)
    enforcing.result()


def _write_traffic(path: Path) -> None:
    attack = generate("demo").cropped(_SKIPPED_SECONDS)
    calm = generate(
        "web-server",
        seed=2,
        target=attack.targets[0],
        pps=700,
        seconds=_CALM_SECONDS,
        shape="steady",
        opening="cold",
        port=443,
        sources=20_000,
    )
    write(overlay(attack, calm.delayed(attack.seconds)), path)
