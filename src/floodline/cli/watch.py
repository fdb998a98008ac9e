"""`floodline watch` and `demo`"""

import json
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import floodline
from floodline.cli.options import JudgeModel
from floodline.cli.streams import stop_and_reload, write_unbuffered
from floodline.cli.terminal import note

if TYPE_CHECKING:
    from floodline.detection.results import Event, ObservationEvent


def _show_console_url(url: str) -> None:
    if sys.stderr.isatty():  # the token stays out of logs
        note(f"Open {url}")


class _EventOutput:
    """Standard output. Without it the sensor goes on, since rules and notifications depend on it."""

    def __init__(self) -> None:
        self._is_failing = False
        self.write("")  # so that a closed one is known before the first flood

    def write(self, text: str) -> None:
        try:
            write_unbuffered(sys.stdout.fileno(), text)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                note(
                    f"Events cannot be written to standard output: {error.strerror}. "
                    "The sensor goes on, and 'floodline incidents' lists what it finds"
                )
            self._is_failing = True


def watch(
    interface: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Capture on this interface; can be repeated.")
    ] = None,
    listen: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="Collect NetFlow, IPFIX and sFlow here; can be repeated."),
    ] = None,
    goflow2: Annotated[
        bool, typer.Option("--goflow2", help="Read goflow2's JSON lines from standard input.")
    ] = False,
    protect: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CIDR", help="A prefix of yours; can be repeated. Default: the interface's addresses."
        ),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Settings, as 'floodline init' writes them.")
    ] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where incidents and baselines are kept.")
    ] = None,
    model: JudgeModel = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics here.")
    ] = None,
    console: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve the console here. A port alone means loopback."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as one line of JSON.")] = False,
    observations: Annotated[
        bool, typer.Option("--observations", help="With --json, also print scans, outages and the like.")
    ] = False,
) -> None:
    """Report floods on a live network.

    It tells of each as it starts, changes and ends.
    With no input named, it listens on loopback at ports 2055, 4739 and 6343.
    SIGHUP reloads the settings, and SIGTERM or Ctrl-C stops it.

    \b
    Examples:
      floodline watch --interface eth0 --console 9747
      goflow2 | floodline watch --goflow2 --protect 192.0.2.0/24
      floodline watch --config /etc/floodline/floodline.toml --json
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    stop, reload = stop_and_reload()
    output = _EventOutput()

    def show(event: "Event") -> None:
        from floodline.detection.document import event_document
        from floodline.views.incidents import event_line

        output.write(f"{json.dumps(event_document(event)) if as_json else event_line(event)}\n")

    def show_observation(event: "ObservationEvent") -> None:
        from floodline.views.observations import observation_event_document, observation_line

        if not as_json:
            output.write(f"{observation_line(event)}\n")
        elif observations:  # a program that reads the lines may take each for an incident
            output.write(f"{json.dumps(observation_event_document(event))}\n")

    floodline.watch(
        interface=interface or (),
        listen=listen or (),
        goflow2=goflow2,
        protect=protect or (),
        config=config,
        state=state,
        model=model,
        metrics=metrics,
        console=console,
        on_console=_show_console_url,
        on_event=show,
        on_observation=show_observation,
        stop=stop,
        reload=reload,
    )


def demo(
    console: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to listen. Default: a free port on loopback."),
    ] = None,
) -> None:
    """Play a simulated attack into the console, until Ctrl-C.

    It needs no root and no network, installs no rule, and keeps nothing.
    """
    stop, _ = stop_and_reload(hangup_stops=True)
    # The enforcer would advise commands for a state that only the console knows.
    logging.getLogger("floodline.enforcer.service").disabled = True
    floodline.demo(
        console=console,
        on_ready=lambda url: typer.echo(
            f"Open {url}\nA simulated flood begins in a few seconds. Ctrl-C ends the demo."
        ),
        stop=stop,
    )
