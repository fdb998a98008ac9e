"""Telling systemd that a service's loop still turns, as sd_notify(3) does."""

import os
import socket
from contextlib import suppress


def report_alive() -> None:
    """Call it from the loop that must not hang. It never waits, and does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        address = f"\0{address[1:]}" if address.startswith("@") else address
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"READY=1\nWATCHDOG=1", socket.MSG_DONTWAIT, address)
