"""Joins a Ray cluster, or starts one that listens on loopback alone and contacts nothing else."""

import logging
import os
import secrets
import site
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from floodline.errors import InputError

if TYPE_CHECKING:
    from floodline.cluster.workers import Workers

LOCAL = "local"

_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # despite its name, it holds on Linux too
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_PATIENCE = 5  # seconds; Ray itself waits minutes for a head that is not there
_LONGEST_TEMPORARY = 20  # bytes: Ray's sockets lie 82 below it, and a socket's path may have 103
_TOKEN = secrets.token_hex(32)  # one for the process, as Ray reads it only once


@contextmanager
def connected(address: str | None) -> Iterator["Workers | None"]:
    """None without an address. A cluster that was started here ends with the block."""
    if address is None:
        yield None
        return
    if not find_spec("ray"):
        raise InputError(
            "a cluster needs ray, which is not installed; "
            'in a clone of Floodline, run: pip install ".[cluster]"'
        )
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray would report a lost worker amid the results
        options: dict[str, Any] = {}
        if address.casefold() == LOCAL:
            folder = None if len(os.fsencode(gettempdir())) <= _LONGEST_TEMPORARY else "/tmp"
            home = stack.enter_context(
                TemporaryDirectory(prefix="ray-", dir=folder, ignore_cleanup_errors=True)
            )
            address, options = LOCAL, {"include_dashboard": False}
            variables = private_environment(Path(home))
        else:
            variables = {_BEYOND_LOOPBACK: "0" if _head_of(address) in _LOOPBACK_NAMES else "1"}
            # One attempt. If another service has the port, Ray's 20 take twelve minutes.
            variables["RAY_gcs_server_port_wait_time_s"] = "1"
        with _environment(variables | {"RAY_USAGE_STATS_ENABLED": "0"}):
            _join(address, options, stack)
        from floodline.cluster.workers import Workers

        yield Workers()


def private_environment(home: Path) -> dict[str, str]:
    """For the processes of a cluster on this machine alone. `home` is an empty folder."""
    # Without this file Ray asks the clouds' metadata addresses where it is, even with reports off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        _BEYOND_LOOPBACK: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        # Every user of this machine can reach loopback, and Ray runs whatever it is sent.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        # The workers still need the compiled kernels and the packages under the real home.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def _head_of(address: str) -> str:
    """Its host, once that has answered."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f"give the cluster as HOST:PORT of its head, or as {LOCAL}, not {address!r}")
    try:
        socket.create_connection((host, port), _PATIENCE).close()
    except OSError as error:
        raise InputError(f"{address}: no cluster answers there: {error.strerror or error}") from None
    return host


def _join(address: str, options: Mapping[str, Any], stack: ExitStack) -> None:
    import ray
    from ray._private.ray_constants import ENABLE_RAY_CLUSTER

    # Ray reads the setting as it is imported, so an earlier import could open a local cluster to all.
    if ray.is_initialized() or (os.environ[_BEYOND_LOOPBACK] == "1") != ENABLE_RAY_CLUSTER:
        raise InputError("this process has already loaded Ray with other settings; use a new process")
    stack.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{address}: cannot use this cluster: {error}") from error


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
