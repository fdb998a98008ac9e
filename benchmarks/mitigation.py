"""How real clients fare in a flood: with Floodline and nftables, with no defence and behind a blackhole.

Needs root. The floods are simulated, and replayed between network namespaces.
"""

import json
import re
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from floodline.scenarios import Scene, generate
from testbed.clients import Clients, Outcome
from testbed.lab import Host
from testbed.processes import LabError, Process
from testbed.replay import ATTACKER_NETWORKS, from_attacker, replay, write_whole
from testbed.services import Sensor, dns_server, web_server
from testbed.site import CLIENT_NETWORKS, PROTECTED, SERVER_ADDRESSES, Site, site

# Floods that can aim at the clients' own service do, since those are the hardest to tell apart.
VECTORS = {
    "syn-flood": {"port": 80},
    "syn-flood-disguised": {"port": 80},
    "syn-ack-reflection": {},
    "ntp-amplification": {},
    "dns-amplification": {},
    "udp-flood": {},
    "icmp-flood": {},
    "fragment-flood": {},
    "ack-flood": {"port": 80},
    "rst-fin-flood": {"port": 80},
    "dns-query-flood": {},
}
LINK = "rate 100mbit burst 64kb latency 50ms"  # to the server
QUIET_SECONDS = 3  # of ordinary traffic, that the sensor sees before the flood
BLACKHOLE_SECONDS = 1  # enough, as every client then waits for its timeout
SETTINGS = f"""
protect = {json.dumps(PROTECTED)}
[mitigation]
enabled = true
[[mitigation.backends]]
kind = "nftables"
[[mitigation.policies]]
prefixes = {json.dumps(PROTECTED)}
action = "drop"
approval = false
"""
HEADINGS = (
    "Vector",
    "Defence",
    "Seconds to the rule",
    "Attack dropped, from its start",
    "From the rule",
    "Ordinary packets dropped",
    "Web visits that succeeded",
    "Median ms",
    "DNS questions answered",
    "Median ms",
)


class Flood(NamedTuple):
    capture: Path
    pps: float
    version: int


class Tally:
    """Counts packets as they enter the router, and as they leave it for the server's link."""

    def __init__(self, router: Host, version: int) -> None:
        self._router = router
        ip, family = ("ip", 0) if version == 4 else ("ip6", 1)
        sources = {"attack": ATTACKER_NETWORKS[family], "ordinary": CLIENT_NETWORKS[family]}
        lines = ["table inet tally", "delete table inet tally", "table inet tally {"]
        for hook in ("prerouting", "postrouting"):
            lines += [f"counter {kind}_{hook} {{ }}" for kind in sources]
            lines += [f"chain {hook} {{ type filter hook {hook} priority -500;"]
            lines += [f"{ip} saddr {each} counter name {kind}_{hook}" for kind, each in sources.items()]
            lines += ["}"]
        router.run("nft", "\n".join([*lines, "}"]))

    def read(self) -> dict[str, int]:
        listing = json.loads(self._router.run("nft", "--json", "list counters table inet tally"))["nftables"]
        return {each["counter"]["name"]: each["counter"]["packets"] for each in listing if "counter" in each}


def dropped(kind: str, counts: dict[str, int], earlier: dict[str, int] | None = None) -> str:
    came, went = (
        counts[name] - (earlier[name] if earlier else 0)
        for name in (f"{kind}_prerouting", f"{kind}_postrouting")
    )
    return f"{max(came - went, 0) / came:.2%}" if came else ""


def fared(outcome: Outcome | None) -> list[str]:
    if not outcome:
        return ["none finished", ""]
    latency = f"{outcome.median_seconds * 1000:.1f}" if outcome.median_seconds else ""
    return [f"{outcome.success_rate:.1%} of {outcome.attempts}", latency]


def trial(
    bed: Site, flood: Flood, clients: Clients | None = None, changes: Process | None = None
) -> list[str]:
    """Clients start with the flood, unless they are given. `changes` prints the firewall's new rules."""
    tally, delay, at_rule = Tally(bed.router, flood.version), "", None
    sending = replay(bed.attacker, flood.capture, pps=flood.pps)
    began = sending.began()
    clients = clients or Clients(bed.clients.host, versions=[flood.version])
    if changes:
        sending.process.wait_for(lambda: rules_in(changes) or not sending.process.is_running(), "a rule")
        delay = "no rule"
        if rules_in(changes):
            delay, at_rule = f"{time.time() - began:.2f}", tally.read()
    sending.finish()
    clients.stop()
    counts, outcomes = tally.read(), clients.outcomes(began)
    shares = [dropped("attack", counts), dropped("attack", counts, at_rule) if at_rule else ""]
    return [
        delay,
        *shares,
        dropped("ordinary", counts),
        *fared(outcomes.get("web")),
        *fared(outcomes.get("dns")),
    ]


def rules_in(changes: Process) -> list[str]:
    found = re.findall(r"^add rule inet floodline ((?:match|verdict)_.*)$", changes.output(), re.MULTILINE)
    return list(dict.fromkeys(found))


def defended(bed: Site, flood: Flood, verbose: bool) -> list[str]:
    settings = bed.lab.folder / "floodline.toml"
    settings.write_text(SETTINGS)
    changes = bed.router.start("stdbuf", "-oL", "nft", "monitor", "new", "rules")
    sensor = Sensor(bed.mirror.host, "--config", settings, "--interface", bed.mirror.name)
    command = [sys.executable, "-m", "floodline", "enforce", "--config", settings, "--state", sensor.state]
    enforcer = bed.router.start(*command)
    sensor.ready()
    enforcer.wait_until_it_says("Enforcing")
    clients = Clients(bed.clients.host, versions=[flood.version])
    time.sleep(QUIET_SECONDS)
    cells = trial(bed, flood, clients, changes)
    if verbose:
        events = [json.dumps({**event, "timeline": None}) for event in sensor.events()]
        print(*events, enforcer.output(), enforcer.errors(), *rules_in(changes), sep="\n", file=sys.stderr)
    for process in (enforcer, sensor.process, changes):
        process.stop()
    bed.router.run("nft", "flush ruleset")
    return cells


def disguise(scene: Scene, ipv6: bool) -> None:
    """Give the SYNs the header fields of the clients' own, which come from Linux."""
    rows = scene.rows
    rows["ttl"], rows["window"], rows["options_length"] = 64, 64800 if ipv6 else 64240, 20
    rows["source_port"] = 32768 + rows["source_port"] % 28232


def compare(vector: str, options: Namespace) -> None:
    def row(defence: str, cells: list[str]) -> None:
        print(f"| {' | '.join([vector, defence, *cells])} |", flush=True)

    name = vector.removesuffix("-disguised")
    knobs = {"pps": options.pps, "seconds": options.seconds, "ramp": 0, "shape": "steady", **VECTORS[vector]}
    scene = from_attacker(generate(name, seed=options.seed, ipv6=options.ipv6, **knobs))
    if name != vector:
        disguise(scene, options.ipv6)
    scene, version = scene.cropped(0, options.seconds), 6 if options.ipv6 else 4
    with site() as bed:
        bed.router.run("tc", "qdisc", "add", "dev", "server", "root", "tbf", *LINK.split())
        web_server(bed.server.host)
        dns_server(bed.server.host)
        flood = Flood(
            write_whole(scene, bed.lab.folder / "flood.pcap"), len(scene) / options.seconds, version
        )
        row("Floodline", defended(bed, flood, options.verbose))
        row("None", trial(bed, flood))
        write_whole(scene.cropped(0, BLACKHOLE_SECONDS), flood.capture)
        bed.router.ip(f"route add blackhole {SERVER_ADDRESSES[options.ipv6]}")
        row("Blackhole", trial(bed, flood))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--vector", action="append", choices=VECTORS, help="the default is all of them")
    parser.add_argument("--pps", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ipv6", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show the incidents and the rules")
    options = parser.parse_args()
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    try:
        for vector in options.vector or VECTORS:
            compare(vector, options)
    except LabError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
