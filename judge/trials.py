"""Running `detect` on scenes, and its filters through tcpdump."""

import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import floodline
from floodline import Incident
from floodline.scenarios import START, Scene, overlay, write
from floodline.traffic.record import ACK, SYN, TCP
from judge.recordings import SHARED_ADDRESS, Recording, merged

# The recorded floods of 5,000 packets a second or more
FAST_FLOODS = (
    "isakmp-amplification",
    "snmp-amplification",
    "syn-spoofed",
    "syn-cicddos2019",
    "syn-one-source",
    "udp-empty",
)


class Trial(NamedTuple):
    seconds: float  # until detection
    attack: float  # the shares that the filter matches
    ordinary: float
    connections: float


def incidents_in(scene: Scene, model: Path | None = None) -> tuple[Incident, ...]:
    with TemporaryDirectory() as folder:
        write(scene, capture := Path(folder, "scene.pcap"))
        return floodline.detect(capture, model=model, sampling=scene.sampling).incidents


def share_matched(expression: str, scene: Scene) -> float:
    """What share of the packets towards the scene's target tcpdump picks."""
    inbound = scene.one_way()
    if not len(inbound):
        return 0.0
    with TemporaryDirectory() as folder:
        write(inbound, capture := Path(folder, "scene.pcap"))
        command = ["tcpdump", "--count", "-r", str(capture), expression]
        count = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    return int(count) / len(inbound)


def new_connections(scene: Scene) -> Scene:
    opens = (scene.rows["protocol"] == TCP) & (scene.rows["tcp_flags"] & (SYN | ACK) == SYN)
    return replace(scene, rows=scene.rows[opens])


def overlay_trial(flood: Recording, background: Recording, delay: float) -> Trial | None:
    """None unless the flood, laid over ordinary traffic to the same host, is the one incident."""
    attack, ordinary = flood.scene().moved(SHARED_ADDRESS, salt=1000).delayed(delay), merged([background])
    incidents = incidents_in(overlay(attack, ordinary))
    if [(each.target, each.vectors[0].name) for each in incidents] != [(attack.targets[0], flood.vector)]:
        return None
    shares = (
        share_matched(incidents[0].filter.bpf, each) for each in (attack, ordinary, new_connections(ordinary))
    )
    return Trial((incidents[0].detected - START).total_seconds() - delay, *shares)
