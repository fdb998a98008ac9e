"""Hostile datagrams never stop the decoder or take it outside its arrays."""

import os
import random
import subprocess
import sys

from floodline.traffic.exports.decoder import ExportDecoder
from tests.exports import craft
from tests.exports.craft import CLOCK, Flow
from tests.exports.decoding import decode, estimate
from tests.exports.vendors import vendors
from tests.needs import DATA
from tests.traffic.craft import SYN_PACKET, TUNNELS, ethernet


def mutated(datagram, chance):
    changed = bytearray(datagram)
    for _ in range(chance.randrange(6)):
        at = chance.randrange(len(changed))
        changed[at : at + 2] = chance.choice([bytes(2), b"\xff\xff", b"\0\1", b"\0\4", chance.randbytes(2)])
    return bytes(changed[: chance.randrange(len(changed))] if chance.random() < 0.1 else changed)


def test_mutated_datagrams():
    chance, decoder = random.Random(5), ExportDecoder()
    flows = [Flow(), Flow("fe80::1", "fe80::2")]
    groups = [
        [craft.netflow5(flows[:1]), craft.netflow9(flows, sampling=10), craft.ipfix(flows, sampling=10)],
        [craft.sflow_frames([ethernet(wrap(SYN_PACKET))]) for wrap in TUNNELS.values()],
        *(vendors().values() if DATA.is_dir() else []),
    ]
    rows = 0
    for turn in range(4000):
        datagrams = [mutated(each, chance) for each in chance.choice(groups)[:8]]
        decoded = decode(decoder, *datagrams, exporter=f"fd00::{turn % 40:x}", at=CLOCK + turn)
        flows, samples = decoded.flows, decoded.samples.rows
        assert (flows["duration"] >= 0).all() and (flows["age"] >= 0).all()
        assert (flows["packets"] > 0).all() and (flows["sampling"] > 0).all()
        assert (samples["offset"] + samples["captured"] <= len(decoded.samples.data)).all()
        rows += len(flows) + len(samples)
    assert rows > 5000
    assert all(count for name, count in decoder.health().counts.items() if "malformed" in name)
    restored = ExportDecoder()
    restored.restore(decoder.saved())
    assert len(restored.saved()) == len(decoder.saved())
    assert estimate(decode(decoder, craft.ipfix([Flow()]), at=CLOCK + 5000)) == 10


def test_no_read_leaves_its_array():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "mutated"]
    run = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
