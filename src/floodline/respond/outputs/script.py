"""One run of the operator's script, by FastNetMon's conventions."""

import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from floodline.detection.results import Incident
from floodline.errors import InputError
from floodline.respond.outputs.courier import DeliveryError
from floodline.respond.outputs.words import direction_of, largest_vector, protocol_of, vectors_in_words

_ATTACK_TYPES = {
    "syn-flood": "syn_flood",
    "icmp-flood": "icmp_flood",
    "fragment-flood": "ip_fragmentation",
}


@dataclass(frozen=True, slots=True)
class Ban:
    """Its unban gets the very same values."""

    address: str
    direction: str
    pps: int
    prefix: str
    incident: str


@dataclass(frozen=True, slots=True)
class Script:
    path: Path
    timeout: float

    def check(self) -> None:
        if not os.path.isfile(self.path):  # noqa: PTH113  # Path.is_file raises in a folder that is shut
            raise InputError(f"outputs.script: {self.path}: there is no such file")
        if not os.access(self.path, os.X_OK):
            raise InputError(f"outputs.script: {self.path}: this user may not run it (chmod +x)")

    def start(self, ban: Ban, action: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.path.absolute(), ban.address, ban.direction, str(ban.pps), action],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # ours may be a stream of JSON
            env={**os.environ, "FLOODLINE_PREFIX": ban.prefix, "FLOODLINE_INCIDENT": ban.incident},
            start_new_session=True,
        )

    def see_through(self, process: subprocess.Popen[bytes], report: str, call: str) -> None:
        """A script that failed may have done half its work, so it is not run again."""
        try:
            process.communicate(report.encode(), self.timeout)
        except subprocess.TimeoutExpired:
            kill(process)
            process.communicate()
            raise DeliveryError(f"{call} was killed after {self.timeout:g} s", retry=False) from None
        if process.returncode:
            raise DeliveryError(f"{call} ended with status {process.returncode}", retry=False)


def kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # until it is reaped, the number cannot be another group's
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def report_on(ban: Ban, incident: Incident) -> str:
    protocol, direction = protocol_of(incident), direction_of(incident)
    kind = _ATTACK_TYPES.get(largest_vector(incident), "udp_flood" if protocol == "UDP" else "unknown")
    lines = [
        f"IP: {ban.address}",
        f"Attack type: {kind}",
        f"Initial attack power: {ban.pps} packets per second",
        f"Peak attack power: {incident.peak_pps} packets per second",
        f"Attack direction: {direction}",
        f"Attack protocol: {'unknown' if protocol == 'IP' else protocol.lower()}",
        f"Total {direction} traffic: {incident.peak_bps // 10**6} mbps",
        f"Total {direction} pps: {incident.peak_pps} packets per second",
        "",
        f"Incident: {incident.id}",
        f"Target: {incident.target}",
        f"Vectors: {vectors_in_words(incident)}",
        f"Filter: {incident.filter.bpf}",
        *(f"Evidence: {sentence}" for sentence in incident.evidence),
    ]
    return "".join(" ".join(line.split()) + "\n" for line in lines)  # no quoted text starts a line
