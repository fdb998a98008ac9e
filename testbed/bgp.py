"""A GoBGP speaker and a BIRD peer, on one link. BIRD keeps what it receives out of the kernel."""

import re
from collections.abc import Sequence

from testbed.lab import Lab

SPEAKER, PEER = "198.51.100.1", "198.51.100.2"
SPEAKER_AS, PEER_AS = 64512, 64513
SCRUBBERS = ("198.51.100.7", "2001:db8:5::7")
_CHANNELS = {
    "ipv4-unicast": "ipv4",
    "ipv6-unicast": "ipv6",
    "ipv4-flowspec": "flow4",
    "ipv6-flowspec": "flow6",
}


class Peering:
    """Established on return. The speaker's API is at `api`, by default on the loopback of `speaker`."""

    def __init__(
        self, lab: Lab, families: Sequence[str] = tuple(_CHANNELS), api: str = "127.0.0.1:50051"
    ) -> None:
        self.speaker, self.peer = lab.host("speaker"), lab.host("peer")
        near, far = lab.link(self.speaker, "peer", self.peer, "speaker")
        near.add(f"{SPEAKER}/28", "2001:db8:5::1/64")
        far.add(f"{PEER}/28", "2001:db8:5::2/64", f"{SCRUBBERS[0]}/28", f"{SCRUBBERS[1]}/64")
        self._folder = lab.new_folder("bgp")
        self._families, self._api = families, api
        self.start_speaker()
        self.start_peer()

    def start_speaker(self) -> None:
        listed = ", ".join(f'{{ config = {{ afi-safi-name = "{name}" }} }}' for name in self._families)
        path = self._folder / "gobgpd.toml"
        path.write_text(f"""
            [global]
            config = {{ as = {SPEAKER_AS}, router-id = "{SPEAKER}" }}
            afi-safis = [{listed}]
            [[neighbors]]
            config = {{ neighbor-address = "{PEER}", peer-as = {PEER_AS} }}
            transport = {{ config = {{ passive-mode = true }} }}
            afi-safis = [{listed}]
        """)
        # The umask leaves a socket to its owner and group.
        self.gobgpd = self.speaker.start(
            "sh",
            "-c",
            'umask 007 && exec gobgpd "$@"',
            "gobgpd",
            "-f",
            path,
            f"--api-hosts={self._api}",
            "--pprof-disable",
        )
        self.gobgpd.wait_until_it_says("Add a peer configuration")

    def start_peer(self) -> None:
        """It also announces one host route of its own, 192.0.2.99/32."""
        channels = [
            f"{name} {{ table {name}_routes; import all; export all; }};" for name in _CHANNELS.values()
        ]
        path = self._folder / "bird.conf"
        path.write_text(f"""
            router id {PEER}; log stderr all;
            {" ".join(f"{channel} table {channel}_routes;" for channel in _CHANNELS.values())}
            protocol device {{}}
            protocol static own {{ ipv4 {{ table ipv4_routes; }}; route 192.0.2.99/32 blackhole; }}
            protocol bgp speaker {{
                local {PEER} as {PEER_AS}; neighbor {SPEAKER} as {SPEAKER_AS}; multihop;
                connect delay time 1; connect retry time 1; error wait time 1, 1;
                {" ".join(channels)}
            }}""")
        self.bird = self.peer.start("bird", "-f", "-c", path, "-s", self._folder / "bird.sock")
        self.bird.wait_for(self.is_established, "the BGP session", 20)

    def is_established(self) -> bool:
        return "Establ" in self.gobgp("neighbor")

    def gobgp(self, *words: object) -> str:
        return self.speaker.run("gobgp", "--target", self._api, *words)

    def received(self) -> dict[str, str]:
        """The attributes of each route that BIRD has from the speaker, by its match or prefix."""
        asking = ["birdc", "-s", self._folder / "bird.sock", "show route table all protocol speaker all"]
        listing = self.peer.run(*asking)
        return dict(re.findall(r"^(flow\d \{.*\}|\S+/\d+) .*\n((?:\t.*\n)*)", listing, re.MULTILINE))
