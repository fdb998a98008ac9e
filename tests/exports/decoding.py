"""The decoder's results as plain values."""

import numpy as np

from floodline.traffic.addresses import address_of
from floodline.traffic.exports.saving import signed_halves
from floodline.traffic.exports.state import DATAGRAM
from floodline.traffic.record import SECOND
from tests.exports.craft import CLOCK, EXPORTER


def decode(decoder, *datagrams, exporter=EXPORTER, at=CLOCK):
    rows = np.zeros(len(datagrams), DATAGRAM)
    rows["time"], rows["length"] = int(at * SECOND), [len(each) for each in datagrams]
    rows["offset"] = np.cumsum(rows["length"]) - rows["length"]
    rows["high"], rows["low"] = signed_halves(exporter)
    return decoder.decode(np.frombuffer(b"".join(datagrams), np.uint8), rows, int(at * SECOND))


def address(row, side):
    return str(address_of(row[f"{side}_high"], row[f"{side}_low"]))


def estimate(decoded):
    """Of the packets on the wire."""
    return int(
        (decoded.flows["packets"] * decoded.flows["sampling"]).sum() + decoded.samples.rows["packets"].sum()
    )
