"""`floodline init` and `enforce`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

import floodline
from floodline.cli.options import State
from floodline.cli.streams import stop_and_reload
from floodline.cli.terminal import note


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")] = Path("floodline.toml"),
) -> None:
    """Write a commented settings file for 'watch'.

    It holds every setting, and never replaces a file that exists.
    """
    floodline.init(file)
    note(f"Wrote {file}. Edit it, then run: floodline watch --config {shlex.quote(str(file))}")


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
