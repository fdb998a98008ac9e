"""Open vSwitch with a user-space datapath, wholly inside one host of a lab and a folder of its own."""

import json
import socket

from testbed.lab import Host, Port
from testbed.processes import LabError

_BRIDGE = "br0"


class Switch:
    """One bridge, which forwards like a learning switch until it is given other flows."""

    def __init__(self, host: Host) -> None:
        self.host, self._folder = host, host.lab.new_folder("ovs")
        self.address = f"unix:{self._folder}/{_BRIDGE}.mgmt"  # for ovs-ofctl
        self._env = ["env", *(f"OVS_{kind}DIR={self._folder}" for kind in ("RUN", "LOG", "DB", "SYSCONF"))]
        self._control, database = self._folder / "control", self._folder / "db.sock"
        host.set("ipv6.conf.default.disable_ipv6", "1")  # so that its own kernel stays silent on the ports
        host.run(*self._env, "ovsdb-tool", "create", self._folder / "conf.db")
        server = host.start(
            *self._env, "ovsdb-server", "-vsyslog:off", self._folder / "conf.db", f"--remote=punix:{database}"
        )
        server.wait_for(database.exists, "its socket")
        self._configure("--no-wait init")
        self.daemon = host.start(
            *self._env, "ovs-vswitchd", "-vsyslog:off", "--disable-system", f"--unixctl={self._control}"
        )
        self._configure(f"add-br {_BRIDGE} -- set bridge {_BRIDGE} datapath_type=netdev")

    def plug(self, host: Host, name: str) -> Port:
        """A cable to a new port of this name. Returns the host's end."""
        its_end, _ = self.host.lab.link(host, "eth0", self.host, name)
        self._configure(f"add-port {_BRIDGE} {name}")
        return its_end

    def ofctl(self, command: str, *words: object) -> str:
        return self.host.run(*self._env, "ovs-ofctl", "-O", "OpenFlow13", command, self.address, *words)

    def settle(self) -> None:
        """Empty the datapath's cache, so that it obeys the latest flows and has reported its counts."""
        self._ask("revalidator/purge")

    def trace(self, frame: bytes) -> str:
        """The flows that a frame from port 1 would meet. Nothing is sent."""
        return self._ask("ofproto/trace", _BRIDGE, "in_port=1", frame.hex())

    def _configure(self, words: str) -> None:
        self.host.run(*self._env, "ovs-vsctl", "-vsyslog:off", "--timeout=20", *words.split())

    def _ask(self, command: str, *words: str) -> str:
        """As ovs-appctl would, without a process for each question."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(20)
            connection.connect(str(self._control))
            connection.sendall(json.dumps({"id": 0, "method": command, "params": words}).encode())
            received = b""
            while part := connection.recv(1 << 16):
                received += part
                try:
                    answer = json.loads(received)
                except ValueError:
                    continue
                if answer.get("error"):
                    raise LabError(f"{command}: {answer['error']}")
                return str(answer["result"])
        raise LabError(f"{command}: ovs-vswitchd gave no answer")
