"""What a provider's hosts do, as kinds of flow. A span is drawn from for each flow."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from floodline.scenarios.plan import Span
from floodline.traffic.record import ACK, GRE, ICMP, RST, SYN, TCP, UDP

_ESP = 50


class Sizes(NamedTuple):
    """Bytes of payload. Those beyond the MTU come in fragments."""

    low: int
    high: int
    usual: float = 0  # the share that have the flow's own usual size
    usual_from: float = 0.92  # which lies between this share of `high` and all of it
    empty: float = 0


_FULL, _ACKS = Sizes(20, 1448, 0.9, 0.96, 0.02), Sizes(24, 900, empty=0.96)
_REPLIES, _REQUESTS = Sizes(30, 1448, 0.55, 0.96, 0.15), Sizes(30, 1400, empty=0.68)
_QUIC_FULL, _QUIC_ACKS = Sizes(24, 1400, 0.9, 0.86), Sizes(28, 1250, 0.88, 0.025)
_MIXED, _NOTHING = Sizes(64, 1420, 0.5), Sizes(0, 0)
_SMALL_ANSWERS = Sizes(50, 500)


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    protocol: int = UDP
    ports: tuple[int, ...] = (0,)  # the server's; 0 stands for a high port of its own
    is_served: bool = False  # the provider's host is the server
    client_port: int | None = None  # 0 for one socket that each client keeps; None for a new one each flow
    is_scattered: bool = False  # each packet goes to another of the server's ports
    from_server: Sizes
    from_client: Sizes
    server_share: float = 0.5  # of the packets
    # Packets, not flows, are spread evenly over these orders of magnitude, so flow sizes have a heavy tail.
    pps: Span = (20, 20)  # both ways
    seconds: Span = (0.1, 0.1)
    duty: Span = (1, 1)  # the share of every few seconds in which it sends
    peers: Span = (1000, 300_000)  # drawn once for a network
    has_own_peers: bool = False  # each host has its own, rather than all sharing the same
    flags: tuple[int, int] | None = None  # of the client and the server, where no connection comes about

    def served(self, **changes: object) -> "Service":
        return replace(self, **{"is_served": True, "peers": (2000, 2e6)} | changes)  # type: ignore[arg-type]


PAGES = Service(
    protocol=TCP,
    ports=(443, 443, 443, 443, 443, 80, 8080),
    from_server=_REPLIES,
    from_client=_REQUESTS,
    server_share=0.55,
    pps=(15, 600),
    seconds=(0.6, 15),
    peers=(500, 50_000),
)
DOWNLOADS = replace(
    PAGES,
    from_server=_FULL,
    from_client=_ACKS,
    server_share=0.72,
    pps=(200, 40_000),
    seconds=(1, 400),
    peers=(30, 5000),
)
VIDEO = replace(DOWNLOADS, ports=(443,), pps=(120, 2500), seconds=(20, 2400), duty=(0.05, 0.5))
QUIC_PAGES, QUIC_DOWNLOADS, QUIC_VIDEO = (
    replace(
        service, protocol=UDP, ports=(443,), from_server=sizes, from_client=_QUIC_ACKS, server_share=share
    )
    for service, sizes, share in (
        (PAGES, _QUIC_FULL._replace(usual=0.55), 0.62),
        (DOWNLOADS, _QUIC_FULL, 0.85),
        (VIDEO, _QUIC_FULL, 0.88),
    )
)
_UPLOADS = replace(DOWNLOADS, from_server=_ACKS, from_client=_FULL, server_share=0.33, pps=(100, 10_000))
_QUIC_UPLOADS = replace(_UPLOADS, protocol=UDP, ports=(443,), from_server=_QUIC_ACKS, from_client=_QUIC_FULL)
_KEEP_ALIVES = replace(
    PAGES,
    ports=(443, 443, 5223, 5228, 8883, 993),
    from_server=Sizes(2, 300, empty=0.5),
    from_client=Sizes(2, 300, empty=0.5),
    pps=(0.05, 5),
    seconds=(200, 3000),
)
_SPEED_TESTS = replace(DOWNLOADS, ports=(8080, 443, 5201), pps=(5000, 90_000), seconds=(8, 15))
_VOICE = Service(
    ports=(3478, 3480, 8801, 19305, 0),
    from_server=Sizes(40, 172, 0.8, 0.4),
    from_client=Sizes(40, 172, 0.8, 0.4),
    pps=(66, 100),
    seconds=(30, 2400),
    peers=(20, 3000),
)
_MEETINGS = replace(
    _VOICE, from_server=Sizes(80, 1200, 0.6, 0.8), from_client=Sizes(60, 1200), pps=(200, 1200)
)
_GAMES = replace(
    _VOICE,
    ports=(27015, 7777, 3074, 19132, 9000, 30120, 0, 0),
    from_server=Sizes(40, 1100),
    from_client=Sizes(20, 200, 0.4, 0.2),
    pps=(40, 260),
)
SWARM = Service(
    ports=(6881, 51413, 0, 0),
    client_port=0,
    from_server=Sizes(20, 1438, 0.7),
    from_client=Sizes(20, 1438, 0.6, 0.014),
    server_share=0.6,
    pps=(3, 1500),
    seconds=(5, 900),
    peers=(1e4, 2e6),
)
_TCP_SWARM = replace(SWARM, protocol=TCP, client_port=None, from_server=_REPLIES, from_client=_REQUESTS)
_DHT = replace(
    SWARM,
    from_server=Sizes(50, 450),
    from_client=Sizes(60, 110),
    server_share=0.4,
    pps=(20, 20),
    seconds=(0.1, 0.1),
)
_LOOKUPS = Service(ports=(53,), from_server=_SMALL_ANSWERS, from_client=Sizes(28, 70), peers=(2, 30))
RECURSION = replace(_LOOKUPS, from_server=Sizes(60, 1232), server_share=0.48, peers=(2000, 100_000))
_SIGNED_RECURSION = replace(RECURSION, from_server=Sizes(500, 3000))
_NTP = Service(ports=(123,), from_server=Sizes(48, 48), from_client=Sizes(48, 48), peers=(20, 4000))
_PINGS = Service(protocol=ICMP, from_server=Sizes(32, 56, 1), from_client=Sizes(32, 56, 1), peers=(5, 3000))
_TUNNEL = Service(
    ports=(4500, 4500, 1194, 51820, 443, 1701),
    from_server=_MIXED,
    from_client=Sizes(64, 1420, 0.2),
    server_share=0.6,
    pps=(10, 8000),
    seconds=(5, 2400),
    peers=(10, 2000),
)
_BETWEEN_SITES = _TUNNEL.served(
    from_client=_MIXED, server_share=0.45, pps=(200, 30_000), peers=(1, 12), has_own_peers=True, client_port=0
)
_IPSEC = replace(_BETWEEN_SITES, protocol=_ESP)
_GRE_TUNNEL = replace(_BETWEEN_SITES, protocol=GRE)
_NAT_TRAVERSAL = replace(_BETWEEN_SITES, ports=(4500,), client_port=4500, from_client=Sizes(80, 1560, 0.5))
_OWN_TUNNEL = replace(_BETWEEN_SITES, is_served=False, from_server=Sizes(80, 1540, 0.6), server_share=0.7)
POLLS = Service(
    ports=(161,),
    from_server=Sizes(50, 1400),
    from_client=Sizes(40, 120),
    pps=(20, 1000),
    seconds=(0.1, 10),
    peers=(5, 3000),
    has_own_peers=True,
)
_SYSLOG = Service(
    ports=(514, 514, 162, 8125),
    is_served=True,
    client_port=0,
    from_server=_NOTHING,
    from_client=Sizes(70, 700),
    server_share=0,
    pps=(1, 2000),
    seconds=(1, 600),
    peers=(2, 500),
    has_own_peers=True,
)
_FLOW_EXPORTS = replace(_SYSLOG, ports=(2055, 4739, 6343), from_client=Sizes(300, 1464, 0.7), peers=(1, 40))
_MEDIA = replace(
    _FLOW_EXPORTS, ports=(5004, 0), from_client=Sizes(1316, 1328, 1), pps=(300, 3000), seconds=(300, 3000)
)
API_CALLS = PAGES.served(from_server=Sizes(60, 1400, empty=0.4), pps=(20, 200), seconds=(0.5, 1.5))
_MAIL = PAGES.served(ports=(25, 25, 587, 993), from_server=_REQUESTS, from_client=_REPLIES, server_share=0.45)
_SIP = Service(
    ports=(5060,),
    client_port=5060,
    from_server=Sizes(300, 900),
    from_client=Sizes(400, 1100),
    peers=(2, 2000),
)

RETRIES = Service(
    protocol=TCP,
    ports=PAGES.ports,
    is_served=True,
    from_server=_NOTHING,
    from_client=_NOTHING,
    server_share=0,
    pps=(0.4, 1),
    seconds=(4, 15),
    flags=(SYN, RST | ACK),
)
REFUSED_RETRIES = replace(RETRIES, server_share=0.5, pps=(2, 4), seconds=(1, 2))
PROBES = replace(
    RETRIES,
    ports=(23, 22, 445, 80, 443, 3389, 8080, 1433, 5555, 0, 0),
    client_port=0,
    server_share=0.1,
    pps=(10, 10),
    seconds=(0.1, 0.1),
    peers=(200, 20_000),
)
UDP_PROBES = replace(
    PROBES, protocol=UDP, ports=(53, 123, 161, 1900, 5060, 0), from_client=Sizes(8, 400), server_share=0
)
_BACKSCATTER = replace(PROBES, ports=(80, 443, 22), is_served=False, client_port=None, server_share=0.95)
_BACKSCATTER = replace(_BACKSCATTER, flags=(RST, SYN | ACK), peers=(3, 300))
NOISE = ((PROBES, 0.7), (UDP_PROBES, 0.15), (_BACKSCATTER, 0.15))  # each with its share

# Each with its usual share of a subscriber's packets, and the share of subscribers who use it.
SUBSCRIBERS = (
    (_UPLOADS, 5, 0.5),
    (_KEEP_ALIVES, 1.5, 1),
    (_SPEED_TESTS, 1, 1),
    (_VOICE, 2, 0.5),
    (_MEETINGS, 4, 0.3),
    (_GAMES, 4, 0.2),
    (SWARM, 2.5, 0.03),
    (_TCP_SWARM, 1.5, 0.03),
    (_DHT, 0.3, 0.03),
    (_LOOKUPS, 0.7, 1),
    (_NTP, 0.03, 1),
    (_PINGS, 0.1, 0.2),
    (_TUNNEL, 4, 0.1),
)
# Each over TCP and over QUIC, with the share of both.
WEB = ((PAGES, QUIC_PAGES, 18), (DOWNLOADS, QUIC_DOWNLOADS, 20), (VIDEO, QUIC_VIDEO, 35))

_WEB_SERVER = ((PAGES.served(), 4.0), (API_CALLS, 2.0), (DOWNLOADS.served(), 3.0), (QUIC_PAGES.served(), 1.0))
# Each kind of server, with its usual share of all servers' packets, and what it does.
SERVERS: tuple[tuple[float, tuple[tuple[Service, float], ...]], ...] = (
    (30, _WEB_SERVER),
    (15, ((VIDEO.served(), 2), (QUIC_VIDEO.served(), 1), (DOWNLOADS, 0.3))),
    (8, ((_UPLOADS.served(ports=(443, 443, 22, 873, 1935)), 5), (_QUIC_UPLOADS.served(), 1))),
    (3, ((API_CALLS.served(peers=(2, 60), has_own_peers=True), 1),)),  # behind proxies
    (3, ((replace(API_CALLS, is_served=False), 1),)),  # crawlers
    (3, ((_LOOKUPS.served(), 1),)),
    (3, ((RECURSION, 1), (_SIGNED_RECURSION, 0.03))),
    (1.5, ((_NTP.served(), 3), (_NTP.served(client_port=123), 1))),
    (2, ((_MAIL, 1),)),
    (6, ((_GAMES.served(), 1),)),
    (3, ((_VOICE.served(), 1), (_MEETINGS.served(), 1), (_SIP, 0.05))),
    (5, ((_TUNNEL.served(), 1),)),
    *((2, ((service, 1),)) for service in (_IPSEC, _GRE_TUNNEL, _NAT_TRAVERSAL, _OWN_TUNNEL)),
    (1, ((POLLS, 3), (_PINGS, 1))),
    *((0.7, ((service, 1),)) for service in (_SYSLOG, _FLOW_EXPORTS, _MEDIA)),
)
ELEPHANTS = (
    *(DOWNLOADS, DOWNLOADS, QUIC_DOWNLOADS, QUIC_DOWNLOADS, _SPEED_TESTS, _UPLOADS, _QUIC_UPLOADS),
    *(_UPLOADS.served(ports=(22, 873, 443, 2049, 5201, 0)), DOWNLOADS.served(), QUIC_DOWNLOADS.served()),
    *(_TUNNEL, _IPSEC, _GRE_TUNNEL, _NAT_TRAVERSAL, _OWN_TUNNEL),
)
