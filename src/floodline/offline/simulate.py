"""`floodline.simulate`: labelled traffic, written to a capture file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from datetime import datetime
from itertools import cycle, islice
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from floodline.errors import InputError
from floodline.scenarios import (
    START,
    Flood,
    Knobs,
    Label,
    Provider,
    Scene,
    load_recording,
    overlay,
    stage,
    write,
)
from floodline.scenarios.catalogue import NAMES, PROVIDER, target_of
from floodline.scenarios.files import check_outputs, labelled_capture, labels_beside
from floodline.scenarios.provider.exports import ipfix_datagrams, sflow_datagrams, write_datagrams
from floodline.scenarios.provider.scene import MOST_FLOODS
from floodline.scenarios.scene import SPEEDS, check_choice, check_range
from floodline.traffic.addresses import Network
from floodline.traffic.lenses import Exporter
from floodline.traffic.record import InputSummary

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Simulation:
    path: Path
    labels_path: Path
    packets: int
    start: datetime  # the labels' times are seconds from here
    seconds: float
    labels: tuple[Label, ...]
    site: tuple[Network, ...] = ()  # a provider's prefixes


def simulate(
    scenario: str | PathLike[str],
    output: str | PathLike[str],
    *,
    seed: int = 0,
    ipv6: bool = False,
    target: str | None = None,
    background: Sequence[str] | None = None,
    over: Sequence[str | PathLike[str]] = (),
    delay: float | None = None,
    speed: float = 1,
    start_at: float = 0,
    one_way: bool = False,
    sample: int | None = None,
    tunnel: str | None = None,
    hosts: int | None = None,
    floods: int | None = None,
    export: str | None = None,
    **knobs: Unpack[Knobs],
) -> Simulation:
    """Write a scenario, named or recorded, to a pcap file, and its labels beside it.

    The scenario runs at `speed`, and starts `delay` seconds into its `background` or the recordings that it
    is laid `over`. Each recording's busiest destination moves to `target`. Knobs left open, such as `pps`,
    `seconds` and `sources`, are drawn from `seed`.

    The scenario `provider` is a network of `hosts` under a number of `floods`. Its file holds what the
    routers `export`: "sflow" or "netflow".
    """
    path, name = Path(output), str(scenario)
    knobs = {knob: value for knob, value in knobs.items() if value is not None}  # type: ignore[assignment]
    if name == PROVIDER:
        others: dict[str, object] = {
            "target": target,
            "background": background,
            "over": over or None,
            "delay": delay,
        }
        others |= {"speed": speed != 1 or None, "start_at": start_at or None, "tunnel": tunnel}
        others |= {knob: True for knob in knobs if knob not in ("pps", "seconds", "vectors")}
        _refuse_given(others, "does not apply to a provider")
        _refuse_overwriting(path, [])
        provider = _provider(seed, hosts, floods, sample, knobs, ipv6=ipv6, one_way=one_way)
        return _write_provider(provider, path, export or "sflow")
    _refuse_given({"hosts": hosts, "floods": floods, "export (--as)": export}, "applies only to `provider`")
    check_range("speed", speed, *SPEEDS)
    recorded = name not in NAMES and Path(name).exists()
    _refuse_overwriting(path, [Path(source) for source in (*over, *[name] * recorded)])
    address = target_of(target, ipv6) if target or ipv6 else None
    beneath = [_recording(Path(source), address, salt) for salt, source in enumerate(over, 1)]
    if recorded:
        scene = _as_attack(_recording(Path(name), address, 0), background, knobs)
    else:
        aim = target or (beneath[0].targets[0] if beneath else None)
        if over and background is None:
            background = ()
        # The delay is in the written file's time, which runs `speed` times as fast as the scenario's.
        lead = delay and delay * speed
        scene = stage(name, seed=seed, target=aim, ipv6=ipv6, background=background, delay=lead, **knobs)
    scene = overlay(scene.at_speed(speed).delayed(delay if recorded and delay else 0), *beneath).cropped(
        start_at
    )
    if one_way:
        scene = scene.one_way()
    if sample is not None and sample != 1:
        scene = scene.sampled(sample, seed)
    if tunnel:
        scene = scene.tunnelled(tunnel)
    if not len(scene):
        raise InputError(f"{name}: no packet is left to write; start earlier, sample less or raise the rate")
    return Simulation(path, write(scene, path), len(scene), START, scene.seconds, scene.labels)


def _provider(
    seed: int,
    hosts: int | None,
    floods: int | None,
    sample: int | None,
    knobs: Knobs,
    *,
    ipv6: bool,
    one_way: bool,
) -> Provider:
    given: dict[str, Any] = {"hosts": hosts, "floods": floods, "sampling": sample}
    if vectors := knobs.get("vectors"):
        check_range("floods", count := len(vectors) if floods is None else floods, 0, MOST_FLOODS)
        given["floods"] = [Flood(vector=vector) for vector in islice(cycle(vectors), count)]
    given |= {"pps": knobs.get("pps"), "seconds": knobs.get("seconds"), "ipv6": 1 if ipv6 else None}
    return Provider(seed, directions=1 if one_way else 2, **given)


def _write_provider(provider: Provider, path: Path, export: str) -> Simulation:
    check_choice("export (--as)", export, ("sflow", "netflow"))
    datagrams = sflow_datagrams(provider) if export == "sflow" else ipfix_datagrams(provider, Exporter())
    with labelled_capture(path, provider.labels) as file:
        if not (count := write_datagrams(datagrams, file)):
            raise InputError("the routers export nothing in this time; sample less or raise the rate")
    return Simulation(
        path, labels_beside(path), count, START, provider.seconds, provider.labels, provider.site
    )


def _refuse_given(options: Mapping[str, object], why: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} {why}")


def _recording(path: Path, address: Network | None, salt: int) -> Scene:
    from floodline.tables.labels import read_labels  # loads Polars

    labels = read_labels(labels_beside(path)) if path.is_file() and labels_beside(path).is_file() else []
    summary = InputSummary()
    scene = load_recording(path, map(astuple, labels), summary)
    for notice in summary.notices:
        log.warning("%s", notice)
    return scene.moved(address, salt) if address else scene


def _as_attack(scene: Scene, background: Sequence[str] | None, knobs: Knobs) -> Scene:
    if unusable := [knob for knob in knobs if knob != "vectors"] + ["background"] * bool(background):
        raise InputError(f"{unusable[0]} is for simulated scenarios, and does not apply to a recording")
    vectors = knobs.get("vectors")
    return scene.labelled(*vectors) if vectors else scene


def _refuse_overwriting(output: Path, inputs: list[Path]) -> None:
    if output.suffix.lower() not in (".pcap", ".cap", ""):
        raise InputError(f"{output}: the output is a plain pcap file; end its name with .pcap")
    for path in (source.resolve() for source in inputs):
        if output.resolve().is_relative_to(path):
            raise InputError(f"{output}: writing here would change the input {path}")
    check_outputs(output, [*inputs, *(labels_beside(source) for source in inputs if source.is_file())])
