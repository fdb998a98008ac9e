"""Training on whole networks: simulated providers, and real routers' records with floods laid over them."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_network

import numpy as np
import polars as pl

from floodline.detection.explain.naming import CONNECTED_VECTORS
from floodline.measure.schema import LABEL_COLUMN, ORDINARY_LABEL
from floodline.scenarios import ATTACKS, generate
from floodline.scenarios.provider import Flood, Provider
from floodline.tables.labels import Label
from floodline.traffic.addresses import address_of, within
from floodline.traffic.exports.decoder import ExportDecoder
from floodline.traffic.exports.files import read_exports
from floodline.traffic.lenses import Exporter, exported
from floodline.traffic.record import SECOND, InputSummary, Rows, copy_of, joined
from floodline.traffic.reports import as_batch
from judge.corpus import any_exporter
from judge.measuring import EPOCH, batches_of, measured, timed
from judge.recordings import DATA

PROVIDERS = range(240)  # their seeds. Scores are taken on seeds from 10,000 on
TELEMETRY_VIEWS = range(24)

_LONG_EVERY, _LONG_SECONDS = 6, 1200  # such a provider has no floods, and time for rare events
_WINDOWS_A_SCENE = 24
_UNDECIDED = ("23.144.251.86", "23.144.250.215")  # hosts in the backbone's records that may be under attack
_PACKET_FLOODS = [name for name in ATTACKS if name not in (*CONNECTED_VECTORS, "demo", "carpet")]


def provider_windows(seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    if seed % _LONG_EVERY == 0:
        provider = Provider(seed, seconds=_LONG_SECONDS, floods=0)
    else:
        seconds = rng.uniform(40, 260)
        floods = [
            Flood(
                samples_per_second=np.exp(rng.uniform(np.log(4), np.log(400))),
                start=seconds * rng.uniform(0, 0.95),
                seconds=rng.uniform(4, 20),
            )
            for _ in range(min(Provider(seed).hosts // 10, 30))
        ]
        provider = Provider(seed, seconds=seconds, floods=floods)
    is_sflow = rng.random() < 0.4
    batches = provider.samples() if is_sflow else map(as_batch, provider.records(any_exporter(rng)))
    return measured(f"provider.{seed}", batches, timed(provider.labels), provider.ports)


def telemetry_windows(view: int) -> pl.DataFrame:
    """The first view of each file is the file itself. The others are thinned, and have floods added."""
    with (DATA / "telemetry.tsv").open(newline="") as file:
        listed = [row for row in csv.DictReader(file, delimiter="\t") if row["options"] == "--exports"]
    listed = [row for row in listed if row["may_train_shipped_model"] == "yes"]
    path, rng = DATA / listed[view % len(listed)]["file"], np.random.default_rng(view)
    decoder = ExportDecoder(default_sampling=1)
    flows = joined([copy_of(each.flows) for each in read_exports([path], InputSummary(), decoder)])
    labels = list(_real_floods(flows))
    if view >= len(listed):
        flows = _thinned(
            flows, int(rng.choice([1, 1, 2] if flows["sampling"].max() > 1 else [1, 4, 16, 64])), rng
        )
        flows["sampling"] *= int(rng.choice([1, 1, 4, 16])) if flows["sampling"].max() > 1 else 1
        added = [_flood_over(flows, rng) for _ in range(12)]
        flows, labels = (
            joined([flows, *(each for each, _ in added)]),
            labels + [x for _, y in added for x in y],
        )
        flows = flows.take(flows["arrival"].argsort(kind="stable"))
    windows = measured(
        f"telemetry.{path.name.split('.')[0]}.{view}", [as_batch(flows)], labels, decoder.ports
    )
    return windows.filter(~pl.col("target").is_in([f"{host}/32" for host in _UNDECIDED]))


def _real_floods(flows: Rows) -> Iterator[Label]:
    with (DATA / "telemetry.tsv").open(newline="") as file:
        floods = [
            each.split() for row in csv.DictReader(file, delimiter="\t") for each in row["floods"].split(";")
        ]
    for address, vector in (each for each in floods if len(each) == 2 and each[0][0].isdigit()):
        if within(flows["destination_high"], flows["destination_low"], target := ip_network(address)).any():
            yield Label(target, 0, int(flows["arrival"].max()), vector)


def _thinned(flows: Rows, one_in: int, rng: np.random.Generator) -> Rows:
    packets = rng.binomial(flows["packets"], 1 / one_in)
    flows, packets = flows.compress(packets > 0), packets[packets > 0]
    flows["bytes"], flows["packets"] = flows["bytes"] * packets // flows["packets"], packets
    flows["sampling"] *= one_in
    return flows


def _flood_over(flows: Rows, rng: np.random.Generator) -> tuple[Rows, list[Label]]:
    """On a host of these records, while most of them came, and with their sampling rate and router."""
    like = flows[rng.integers(len(flows))]
    sampling, name = int(like["sampling"]), str(rng.choice(_PACKET_FLOODS))
    scene = generate(
        name if rng.random() < 0.5 else str(rng.choice(["syn-flood", "udp-flood", "ack-flood"])),
        seed=int(rng.integers(1 << 62)),
        target=address_of(like["destination_high"], like["destination_low"]),
        pps=np.exp(rng.uniform(np.log(15), np.log(300))) * max(100 / sampling, 1),
        seconds=rng.uniform(1, 4),
        ramp=0,
        shape="steady",
    )
    rows = joined([each.rows for each in batches_of(replace(scene.one_way(), sampling=sampling))])
    added, shift = exported(rows, Exporter(inactive_seconds=1)), like["arrival"] - EPOCH - SECOND
    added["arrival"] = np.maximum(added["arrival"] + shift, flows["arrival"][0])
    added["ingress"] = like["ingress"]
    return added, [
        replace(each, start=each.start + shift, end=each.end + shift) for each in timed(scene.labels)
    ]


def as_scenes(windows: pl.DataFrame, is_hard: pl.Series | bool = False) -> pl.DataFrame:
    """A network is thousands of lanes, and training weighs each scene alike. Each flood becomes a scene, and
    so does each ordinary lane with a window that `is_hard`. The rest make one for each kind of traffic."""
    is_ordinary, lane = pl.col(LABEL_COLUMN) == ORDINARY_LABEL, ("scene", "target", "kind")
    windows = windows.with_columns(is_hard=pl.lit(is_hard) & is_ordinary).drop_nulls(LABEL_COLUMN)
    windows = windows.filter(pl.col("is_hard") | ~pl.col("is_hard").any().over(lane) | ~is_ordinary)
    own = pl.when(~is_ordinary).then("target").when("is_hard").then(pl.concat_str("target", "kind"))
    part = own.otherwise(pl.concat_str("kind", "is_prefix"))
    windows = windows.with_columns(scene=pl.concat_str("scene", part, separator=".")).drop("is_hard")
    return windows.filter(pl.int_range(pl.len()).shuffle(0).over("scene", LABEL_COLUMN) < _WINDOWS_A_SCENE)
