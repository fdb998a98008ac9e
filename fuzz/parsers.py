"""For each parser: sound inputs, how to change them, and what must hold of whatever it reads."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from struct import pack
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numba
import numpy as np

from floodline.errors import InputError
from floodline.model.file import GRAPH_MEMBER, MANIFEST_MEMBER, SITE_MEMBER, Model, load_model
from floodline.model.forest import forest_in, forest_probabilities
from floodline.model.preparation import prepare
from floodline.traffic.exports.decoder import Decoded, ExportDecoder
from floodline.traffic.record import SECOND
from fuzz.mutation import mutated, mutated_json
from tests.exports import craft as exports
from tests.exports.decoding import decode
from tests.traffic import craft
from tests.traffic.cases import LINK_HEADERS, sound_frame

_BETWEEN = b"<part>"  # parts of one input: datagrams, or a zip's members
_MOST_PARTS = 16
_FLOWS = [exports.Flow(), exports.Flow("fe80::1", "fe80::2", protocol=6, tcp_flags=2)]


class Parser(NamedTuple):
    seeds: list[bytes]
    check: Callable[[bytes], bool]  # whether the input gave a result. Raises for a finding
    mutate: Callable[[bytes, Random], bytes] = mutated


def one_of(parsers: list[Parser]) -> Parser:
    """An input's first byte chooses the parser."""

    def chosen(content: bytes) -> Parser:
        return parsers[sum(content[:1]) % len(parsers)]

    return Parser(
        [bytes([number]) + seed for number, parser in enumerate(parsers) for seed in parser.seeds],
        lambda content: chosen(content).check(content[1:]),
        lambda content, chance: content[:1] + chosen(content).mutate(content[1:], chance),
    )


def captures(folder: Path) -> Parser:
    frames = [sound_frame(Random(number), 1) for number in range(2)]
    files = [write(frames, order=order) for write in (craft.pcap, craft.pcapng) for order in "<>"]
    simple = craft.block(3, pack("<I", len(frames[0])) + frames[0])
    rare = craft.section() + craft.interface(0x8A, 5) + craft.packet_block(frames[1], 1 << 40) + simple
    packed = [gzip.compress(rare, mtime=0), bz2.compress(files[0]), lzma.compress(files[1])]
    simulated = (folder / "simulated.pcap").read_bytes()[:1000]
    return Parser([*files, files[0] * 2, rare, rare + files[3], *packed, simulated], _check_capture)


def packets(folder: Path) -> Parser:
    """An input is a byte that chooses the link type, and a frame."""
    links, chance = [1, *LINK_HEADERS], Random(0)
    numbers = [*range(len(links)), *[0] * 60]
    seeds = [bytes([number]) + sound_frame(chance, links[number]) for number in numbers]
    simulated, _ = craft.read(folder / "simulated.pcap")
    seeds += [b"\0" + craft.ethernet(row["packet"]) for row in simulated[:10]]

    def check(content: bytes) -> bool:
        # The frame ends the file, so that a read past it leaves the array.
        return _check_capture(craft.pcap([content[1:]], link=links[sum(content[:1]) % len(links)]))

    return Parser(seeds, check)


def netflow(folder: Path) -> Parser:
    return _datagrams([[exports.netflow5(_FLOWS[:1] * 2, sampling=10)], *_templated(9)])


def ipfix(folder: Path) -> Parser:
    fields = [(82, exports.VARIABLE), (1, 4, 29305), (312, 2), (315, exports.VARIABLE)]
    records = [[name, 1, 60, craft.SYN_FRAME] for name in (b"eth0", bytes(300))]
    sets = [exports.template(10, 400, fields), exports.data(400, fields, records)]
    return _datagrams([[exports.message(10, sets)], *_templated(10)])


def sflow(folder: Path) -> Parser:
    frames = [craft.ethernet(wrap(craft.SYN_PACKET)) for wrap in craft.TUNNELS.values()]
    records = [*map(exports.ip_data, _FLOWS), exports.raw_header(craft.SYN_PACKET, protocol=11)]
    samples = [exports.flow_sample([each], expanded=wide) for each in records for wide in (False, True)]
    groups = [[exports.sflow_frames([frame], sequence=step) for step in range(2)] for frame in frames[::3]]
    return _datagrams([[exports.sflow(samples, agent="fd00::1")], *groups])


def model(folder: Path) -> Parser:
    """An input is a whole file, or else its members, which are then zipped with true checksums."""
    path = folder / "trained.floodline"
    assert _check_trees(load_model(path)), "the seed's trees are not read"
    with zipfile.ZipFile(path) as archive:
        manifest, graph = json.loads(archive.read(MANIFEST_MEMBER)), archive.read(GRAPH_MEMBER)
    numbers = {
        "fill": [[0]],
        "clip": [[0, 9]],
        "log": [],
        "scale": [[1, 2]],
        "bands": [[1]],
        "one_hot": [[1]],
    }
    steps = [{"name": name, "columns": [0], "numbers": each} for name, each in numbers.items()]
    correction = {
        "preparation": manifest["preparation"],
        "space": [*steps, {"name": "select", "columns": [0], "numbers": []}],
        "false_alarms": [[0]],
        "missed": [[1]],
        "false_alarm_radius": 9,
        "missed_radius": 9,
        "certainty": 0.9,
    }
    plain, corrected = (
        json.dumps(each).encode() for each in (manifest, manifest | {"correction": correction})
    )
    seeds = [path.read_bytes(), _BETWEEN.join([plain, graph]), _BETWEEN.join([corrected, graph, graph])]
    return Parser(seeds, _check_model, _mutated_part)


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    with NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield file.name


def _mutated_part(content: bytes, chance: Random) -> bytes:
    parts = content.split(_BETWEEN)
    at = chance.randrange(len(parts))
    parts[at] = (mutated_json if parts[at].startswith(b"{") else mutated)(parts[at], chance)
    return _BETWEEN.join(parts)


def _check_capture(content: bytes) -> bool:
    with _as_file(content) as path:
        try:
            rows, _ = craft.read(path, batch_size=8)
        except InputError:
            return False
    assert all(len(row["packet"]) == row["captured"] and row["time"] >= 0 for row in rows)
    return True


def _templated(version: int) -> list[list[bytes]]:
    early, whole = (exports.flow_message(version, _FLOWS, templates=each) for each in (False, True))
    rate = exports.message(version, exports.sampling_options(version, 10, sampler=3))
    sampled = exports.flow_message(version, _FLOWS, extra=[(48, 4, 3), (61, 1, 1)], sequence=1)
    return [[exports.flow_message(version, _FLOWS, sampling=10)], [early, whole], [rate, sampled]]


def _datagrams(groups: list[list[bytes]]) -> Parser:
    """Each datagram comes after a byte that chooses its exporter and the pause before it."""
    seeds = [_BETWEEN.join(b"\0" + datagram for datagram in group) for group in groups]
    return Parser(seeds, _check_datagrams, _mutated_part)


def _check_datagrams(content: bytes) -> bool:
    decoder, now, rows = ExportDecoder(), exports.CLOCK, 0
    for part in content.split(_BETWEEN)[:_MOST_PARTS]:
        pause, exporter = divmod(sum(part[:1]), 4)
        now += pause**2
        rows += checked_rows(decode(decoder, part[1:], exporter=f"fd00::{exporter}", at=now))
    rows += checked_rows(decoder.finish())
    decoder.health()
    decoder.saved()
    return rows > 0


def checked_rows(decoded: Decoded) -> int:
    flows, samples = decoded.flows, decoded.samples.rows
    assert (flows["duration"] >= 0).all() and (flows["age"] >= -SECOND).all()  # a header's clock is cut
    assert (flows["packets"] > 0).all() and (flows["sampling"] > 0).all()
    assert (samples["offset"] + samples["captured"] <= len(decoded.samples.data)).all()
    return len(flows) + len(samples)


def _check_model(content: bytes) -> bool:
    if not content.startswith(b"PK"):
        names, zipped = (MANIFEST_MEMBER, GRAPH_MEMBER, SITE_MEMBER), io.BytesIO()
        with zipfile.ZipFile(zipped, "w") as archive:
            for name, member in zip(names, content.split(_BETWEEN), strict=False):
                archive.writestr(name, member)
        content = zipped.getvalue()
    with _as_file(content) as path, np.errstate(all="ignore"):
        try:
            (loaded := load_model(path, trusted=True)).warm_up()  # here, so that a crash is seen
        except InputError:
            return False
        _check_trees(loaded)
    return True


def _check_trees(loaded: Model) -> bool:
    """Our own reader of small trees, which a prediction turns to only after many rows."""
    manifest = loaded.manifest
    if manifest.sequence_length > 1 or manifest.text:
        return False
    values = prepare(manifest.preparation, np.zeros((1, len(manifest.columns)), np.float32))
    forest = forest_in(loaded.predictor.graph, values.shape[1], len(manifest.classes))
    if forest and not numba.config.DISABLE_JIT:
        forest_probabilities(forest, values, len(manifest.classes))
    return forest is not None
