"""`floodline enforce`"""

import os
from pathlib import Path
from typing import Annotated

import typer

import floodline
from floodline.cli.options import State
from floodline.cli.signals import stop_and_reload


def enforce(
    config: Annotated[Path, typer.Option(metavar="FILE.toml", help="The settings that the sensor has too.")],
    state: State = None,
    withdraw_routes: Annotated[
        bool,
        typer.Option("--withdraw-routes", help="Only withdraw the BGP routes that a killed enforcer left."),
    ] = False,
) -> None:
    """Turn the incidents that 'watch' finds into rules.

    The rules go to a firewall, a router or a switch.
    It is a dry run until the settings have mitigation.enabled = true.
    SIGHUP reloads the settings, and SIGTERM or Ctrl-C stops it.

    \b
    Example:
      floodline enforce --config /etc/floodline/floodline.toml
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if withdraw_routes:
        from floodline.enforcer import emergency

        emergency.withdraw_routes(config)
        return
    stop, reload = stop_and_reload()
    floodline.enforce(config, state=state, stop=stop, reload=reload)
