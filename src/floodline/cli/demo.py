"""`floodline demo`"""

import logging
from typing import Annotated

import typer

import floodline
from floodline.cli.signals import stop_and_reload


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
