"""Written captures, as Floodline's reader and tshark see them."""

import subprocess

import numpy as np

from floodline.traffic.captures import read_captures
from floodline.traffic.record import InputSummary
from tests.needs import program

SAME_FIELDS = (
    *("source_high", "source_low", "destination_high", "destination_low", "source_port", "destination_port"),
    *(
        "protocol",
        "payload_length",
        "tcp_flags",
        "window",
        "ttl",
        "icmp_type",
        "icmp_code",
        "quoted_protocol",
    ),
)


def decoded(path):
    summary = InputSummary()
    rows = np.concatenate([batch.rows.copy() for batch in read_captures([path], summary)])
    assert not summary.skipped
    return rows


def assert_same(rows, expected, fields=SAME_FIELDS):
    assert len(rows) == len(expected)
    for name in fields:
        np.testing.assert_array_equal(rows[name], expected[name], err_msg=name)


def tshark(path, wanted, *fields, settings=()):
    """The fields of each frame that passes the display filter."""
    command = [program("tshark"), "-n", "-r", path, "-Y", wanted, "-T", "fields"]
    command += [f"-e{field}" for field in fields] + [f"-o{setting}" for setting in settings]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]
