"""Hostile datagrams are counted, and leave a decoder that still works."""

import random

from floodline.traffic.exports.decoder import ExportDecoder
from fuzz.mutation import mutated
from fuzz.parsers import checked_rows
from tests.exports import craft
from tests.exports.craft import CLOCK, Flow
from tests.exports.decoding import decode, estimate
from tests.exports.vendors import vendors
from tests.needs import DATA
from tests.traffic.craft import SYN_PACKET, TUNNELS, ethernet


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
        rows += checked_rows(decoded)
    assert rows > 5000
    assert all(count for name, count in decoder.health().counts.items() if "malformed" in name)
    restored = ExportDecoder()
    restored.restore(decoder.saved())
    assert len(restored.saved()) == len(decoder.saved())
    assert estimate(decode(decoder, craft.ipfix([Flow()]), at=CLOCK + 5000)) == 10
