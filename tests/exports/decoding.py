"""The decoder's results as plain values."""

import numpy as np

from floodline.traffic.addresses import address_of
from floodline.traffic.exports.saving import signed_halves
from floodline.traffic.exports.state import DATAGRAM
from floodline.traffic.record import REPORT_STEP, SECOND
from tests.exports.craft import CLOCK, EXPORTER


def decode(decoder, *datagrams, exporter=EXPORTER, at=CLOCK, ports=0):
    rows = np.zeros(len(datagrams), DATAGRAM)
    rows["time"], rows["length"] = int(at * SECOND), [len(each) for each in datagrams]
    rows["offset"] = np.cumsum(rows["length"]) - rows["length"]
    rows["high"], rows["low"] = signed_halves(exporter)
    rows["ports"] = ports
    return decoder.decode(np.frombuffer(b"".join(datagrams), np.uint8), rows, int(at * SECOND))


def address(row, side):
    return str(address_of(row[f"{side}_high"], row[f"{side}_low"]))


def estimate(decoded):
    """Of the packets on the wire."""
    return int(
        (decoded.flows["packets"] * decoded.flows["sampling"]).sum() + decoded.samples.rows["packets"].sum()
    )


def each_second(rows, weights=1):
    """The packets of flow records' rows in each second, from the first that any covers."""
    ends = rows["time"] // REPORT_STEP - rows["age"]
    lengths = np.maximum(rows["duration"], 1).astype(np.int64)
    first = (ends - lengths).min() // 10 * 10
    changes, rates = np.zeros((ends.max() - first + 9) // 10 * 10 + 1), rows["packets"] / lengths * weights
    np.add.at(changes, ends - lengths - first, rates)
    np.add.at(changes, ends - first, -rates)
    return changes.cumsum()[:-1].reshape(-1, 10).sum(axis=1)
