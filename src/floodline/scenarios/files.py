"""A scene on disk: a pcap file, and its labels beside it."""

import csv
import struct
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from floodline.output import Kind, check_output, whole_file
from floodline.scenarios.encoding import CONNECTION, MAX_RECORD, encode
from floodline.scenarios.scene import MAX_SECONDS, Scene, check_range

START = datetime(2025, 1, 1, tzinfo=UTC)  # time zero of every written scene

_PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, MAX_RECORD, 1)  # microseconds, Ethernet
_ROWS_AT_ONCE = 4096


def labels_beside(capture: Path) -> Path:
    return capture.with_name(f"{capture.stem}.labels.csv")


def check_outputs(capture: Path, inputs: Sequence[Path] = ()) -> None:
    check_output(capture, inputs, Kind.PCAP)
    check_output(labels_beside(capture), inputs, Kind.LABELS)


def write(scene: Scene, path: Path | str) -> Path:
    """Write the capture and its labels. Returns the path of the labels."""
    check_range("a scene's length in seconds", scene.seconds, 0, MAX_SECONDS)
    check_outputs(path := Path(path))
    with whole_file(path) as capture, whole_file(labels_beside(path)) as labels:
        _write_capture(scene, capture)
        with labels.open("w", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["target", "start", "end", "vector"])
            table.writerows([x.target, _moment(x.start), _moment(x.end), x.vector] for x in scene.labels)
    return labels_beside(path)


def _write_capture(scene: Scene, path: Path) -> None:
    connections, out = np.zeros(1 << 17, CONNECTION), np.zeros(_ROWS_AT_ONCE * MAX_RECORD, np.uint8)
    epoch = int(START.timestamp()) * 1_000_000
    with path.open("wb") as file:
        file.write(_PCAP_HEADER)
        for first in range(0, len(scene), _ROWS_AT_ONCE):
            length = encode(scene.rows[first : first + _ROWS_AT_ONCE], scene.data, epoch, connections, out)
            file.write(out[:length].data)
            out[:length] = 0


def _moment(seconds: float) -> str:
    return f"{START + timedelta(microseconds=round(seconds * 1e6)):%Y-%m-%dT%H:%M:%S.%fZ}"
