"""The same simulated scenes as packets and as flow records. Needs softflowd, and prints a table."""

import logging
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import floodline
from floodline.scenarios import stage, write
from judge.build import in_parallel
from tests.logs.reports import connections, write_exports, write_zeek

_SEEDS, _BUDGET, _SAMPLING = range(3000, 3010), 30_000, 100
_GROUPS = {
    "SYN, ACK, UDP and ICMP floods, SYN-ACK reflection, amplification": (
        *("syn-flood", "ack-flood", "udp-flood", "icmp-flood", "syn-ack-reflection", "ntp-amplification"),
    ),
    "HTTP and connection floods": ("http-flood", "connection-flood"),
    "DNS query floods": ("dns-query-flood",),
    "Slow connections": ("slow-connection",),
    "False alarms in ordinary scenes": (
        *("web-server", "flash-crowd", "download", "dns-server", "dns-resolver", "nat-pool", "game-server"),
    ),
}


def outcomes(case: tuple[str, int]) -> dict[str, bool]:
    """For each kind of input: whether an attack gets its vector, or ordinary traffic any incident."""
    logging.disable()
    name, seed = case
    scene = stage(name, seed=seed, budget=_BUDGET)
    with TemporaryDirectory() as folder:
        whole, thinned, log, exports = (
            Path(folder, each) for each in ("a.pcap", "b.pcap", "conn.log", "c.pcap")
        )
        write(scene, whole)
        write(scene.sampled(_SAMPLING), thinned)
        results = {
            "Capture": floodline.detect(whole),
            "Zeek log": floodline.detect(write_zeek(connections(whole), log)),
            "IPFIX": floodline.detect(write_exports(whole, exports, "-v", "10", "-A", "milli"), exports=True),
            "Sampled capture": floodline.detect(thinned, sampling=_SAMPLING),
            "Sampled IPFIX": floodline.detect(
                write_exports(whole, exports, "-v", "10", "-A", "milli", "-s", str(_SAMPLING)), exports=True
            ),
        }
    return {
        kind: any(not scene.labels or name in [v.name for v in each.vectors] for each in result.incidents)
        for kind, result in results.items()
    }


def main() -> None:
    cases = [(group, (name, seed)) for group, names in _GROUPS.items() for name in names for seed in _SEEDS]
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    results = in_parallel(outcomes, [case for _, case in cases], "Scenes")
    for (group, _), result in zip(cases, results, strict=True):
        totals[group].update(result)
    print(f"| Scenes with the right vector | {' | '.join(results[0])} |\n" + "|---" * 6 + "|")
    for group, counts in totals.items():
        cells = " | ".join(str(int(count)) for count in counts.values())
        print(f"| {group} ({len(_GROUPS[group]) * len(_SEEDS)}) | {cells} |")


if __name__ == "__main__":
    main()
