"""Floods a real server between network namespaces while a sensor watches, or records real programs."""

import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from floodline.errors import InputError
from floodline.output_files import whole_file
from floodline.scenarios import generate
from testbed.clients import Clients
from testbed.corpus.recording import FOLDER, remake
from testbed.processes import LabError
from testbed.replay import from_attacker, replay, write_whole
from testbed.services import Sensor, dns_server, flow_exporter, recorder, sflow_exporter, web_server
from testbed.site import PROTECTED, Site, site

_COLLECTOR_PORT, _QUIET_SECONDS, _EXPORT_SECONDS = 2055, 5, 5
_EXPORTERS = {"sflow": (sflow_exporter, 1000), "netflow": (flow_exporter, 9), "ipfix": (flow_exporter, 10)}


def flood(bed: Site, options: Namespace) -> None:
    knobs = {"pps": options.pps, "seconds": options.seconds, "ramp": 0, "shape": "steady"}
    scene = generate(options.scenario, seed=options.seed, target=options.target, ipv6=options.ipv6, **knobs)
    scene = from_attacker(scene)
    capture = write_whole(scene, bed.lab.folder / "flood.pcap")
    exported = options.input in _EXPORTERS
    source = f"--listen=127.0.0.1:{_COLLECTOR_PORT}" if exported else f"--interface={bed.mirror.name}"
    model = [f"--model={options.model}"] if options.model else []
    sensor = Sensor(bed.mirror.host, source, *model, *(f"--protect={each}" for each in PROTECTED))
    sensor.ready()
    if exported:
        exporter, setting = _EXPORTERS[options.input]
        exporter(bed.mirror, setting, _COLLECTOR_PORT)
    clients = Clients(bed.clients.host, load=options.load, seed=options.seed)
    time.sleep(_QUIET_SECONDS)
    _show("Before the flood", clients)
    began = time.time()
    sent = replay(bed.attacker, capture, pps=len(scene) / scene.seconds).finish()
    print(f"Sent {sent:,} packets of {options.scenario}.")
    _show("During the flood", clients, began)
    time.sleep(_EXPORT_SECONDS if exported else 1)
    for incident in sensor.incidents():
        vectors = ", ".join(vector["name"] for vector in incident["vectors"])
        print(
            f"Incident: {incident['target']}, {vectors}, up to {incident['peak_pps']:,.0f} packets a second"
        )
    if not sensor.incidents():
        print("No incident.")


def record(bed: Site, options: Namespace) -> None:
    with whole_file(options.output) as capture:
        tcpdump = recorder(bed.mirror, capture)
        clients = Clients(bed.clients.host, load=options.load, seed=options.seed)
        time.sleep(options.seconds)
        clients.stop()
        tcpdump.stop()
    _show(f"Recorded in {options.output}", clients)


def _show(title: str, clients: Clients, since: float = 0) -> None:
    print(f"{title}:")
    for kind, (attempts, success_rate, seconds) in clients.outcomes(since).items():
        latency = f", median {seconds * 1000:,.1f} ms" if seconds else ""
        print(f"  {kind:4} {success_rate:6.1%} of {attempts:,} succeeded{latency}", flush=True)


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def main() -> None:
    parser = ArgumentParser(prog="python -m testbed", description=__doc__)
    parser.add_argument("scenario", nargs="?", default="syn-flood", help="an attack, `record` or `corpus`")
    parser.add_argument("names", nargs="*", help="with `corpus`: only these, such as train/web-crowd")
    parser.add_argument("-o", "--output", type=Path, help="the file of `record`, or the folder of `corpus`")
    parser.add_argument("--seconds", type=positive, default=10)
    parser.add_argument("--pps", type=positive, default=20_000)
    parser.add_argument("--load", type=positive, default=1, help="a factor on the clients' pace")
    parser.add_argument("--input", choices=["interface", *_EXPORTERS], default="interface")
    parser.add_argument("--target", help="an address or prefix of the server")
    parser.add_argument("--ipv6", action="store_true")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    is_corpus = options.scenario == "corpus"
    if options.names and not is_corpus:
        parser.error("only `corpus` takes names")
    if not is_corpus and (options.scenario == "record") != bool(options.output):
        parser.error("`record` and -o go together")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # clean up, as after Ctrl-C
        signal.signal(ending, signal.default_int_handler)
    try:
        if is_corpus:
            remake(options.output or FOLDER, options.names)
            return
        with site() as bed:
            web_server(bed.server.host)
            dns_server(bed.server.host)
            (record if options.output else flood)(bed, options)
    except (LabError, InputError) as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
