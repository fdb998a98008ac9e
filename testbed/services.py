"""Real programs, each started on the host that it is given and ready on return."""

import json
import sys
from pathlib import Path
from typing import Any

from testbed.lab import Host, Port
from testbed.processes import PATIENCE, Process

PAGES = {"/small": 600, "/page": 14_000, "/picture": 90_000}
DOWNLOAD, DOWNLOAD_BYTES = "/download", 4_000_000
ZONE = "example.test"


def web_server(host: Host) -> Process:
    folder = host.lab.new_folder("web")
    for path, size in (PAGES | {DOWNLOAD: DOWNLOAD_BYTES}).items():
        (folder / path.lstrip("/")).write_bytes(bytes(size))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 1000; }}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path temporary;" for kind in kinds)}
            server {{
                listen 80; listen [::]:80; root {folder};
                location {DOWNLOAD} {{ limit_rate 4m; }}
            }}
        }}""")
    return _listening(host, 80, "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf")


def dns_server(host: Host) -> Process:
    """Answers for one zone, and asks nobody."""
    alone = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
    return _listening(host, 53, "dnsmasq", *alone, f"--address=/{ZONE}/192.0.2.10")


def flow_exporter(port: Port, version: int, collector_port: int) -> Process:
    """softflowd, sending NetFlow 5 or 9, or IPFIX as version 10, to loopback about a second late."""
    folder = port.host.lab.new_folder("softflowd")
    files = ["-p", folder / "pid", "-c", "none"]
    timeouts = ["-t", "maxlife=1", "-t", "expint=1"]
    sending = ["-v", version, "-n", f"127.0.0.1:{collector_port}", *["-6"] * (version > 5)]
    process = port.host.start("softflowd", "-d", "-i", port.name, "-B", 16 << 20, *files, *timeouts, *sending)
    process.wait_until_it_says("Exporting flows")
    return process


def sflow_exporter(port: Port, one_in: int, collector_port: int) -> Process:
    """pmacct, sending to loopback."""
    settings = {
        "pcap_interface": port.name,
        "snaplen": 128,
        "plugins": "sfprobe",
        "sampling_rate": one_in,
        "sfprobe_receiver": f"127.0.0.1:{collector_port}",
        "sfprobe_agentip": "127.0.0.1",
    }
    path = port.host.lab.new_folder("pmacct") / "pmacctd.conf"
    path.write_text("".join(f"{name}: {value}\n" for name, value in settings.items()))
    process = port.host.start("pmacctd", "-f", path)
    process.wait_until_it_says("link type is")
    return process


def recorder(port: Port, capture: Path) -> Process:
    """tcpdump. The file is complete once it is stopped."""
    process = port.host.start("tcpdump", "-n", "-Z", "root", "-s", 256, "-i", port.name, "-w", capture)
    process.wait_until_it_says("listening on")
    return process


class Sensor:
    """`floodline watch`, with a state folder of its own. Several can start at once: call `ready` on each."""

    def __init__(self, host: Host, *options: object) -> None:
        self.state = host.lab.new_folder("state")
        command = [sys.executable, "-m", "floodline", "watch", "--json", "--state", self.state]
        self.process = host.start(*command, *options)

    def ready(self) -> None:
        self.process.wait_until_it_says("Watching")

    def events(self) -> list[dict[str, Any]]:
        *whole_lines, _ = self.process.output().split("\n")
        return list(map(json.loads, whole_lines))

    def incidents(self) -> list[dict[str, Any]]:
        """The latest news of each."""
        return list({event["id"]: event for event in self.events()}.values())

    def wait_for_incident(self, seconds: float = PATIENCE) -> dict[str, Any]:
        return self.process.wait_for(self.incidents, "an incident", seconds)[0]


def _listening(host: Host, port: int, *command: object) -> Process:
    process = host.start(*command)
    process.wait_for(lambda: host.listens_on(port), f"a listener on port {port}")
    return process
