"""The settings of the BGP back end."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, Field, PlainValidator

from floodline.config.fields import LOOPBACK, AddressText, OneOrMore, Section, WholeNumber, parse_endpoint

_LONGEST_SOCKET_PATH = 107  # bytes, on Linux


def _api(value: object) -> tuple[str, int] | Path:
    text = str(value).strip()
    if not text.startswith(("unix:", "/")):
        return parse_endpoint(value)
    path = re.sub(r"^unix:(//)?", "", text)
    # gobgp reads it as a URL, in which the last three have a meaning.
    if not re.fullmatch(r"/[^\0-\x1f%?#]+", path) or len(path.encode()) > _LONGEST_SOCKET_PATH:
        raise ValueError(
            f"{text!r} is not a socket such as unix:///run/gobgpd/api.sock, with an absolute path of at most "
            f"{_LONGEST_SOCKET_PATH} bytes and without %, ? or #"
        )
    return Path(path)


def _community(value: object) -> str:
    found = re.fullmatch(r"([0-9]{1,5}):([0-9]{1,5})", str(value).strip())
    if not found or max(map(int, found.groups())) > 0xFFFF:
        raise ValueError(f"{str(value)!r} is not a community such as 65535:666, of two numbers up to 65535")
    return f"{int(found[1])}:{int(found[2])}"


def _one_of_each_version(addresses: tuple[str, ...]) -> tuple[str, ...]:
    for address in map(ip_address, addresses):
        if address.is_unspecified or address.is_multicast or address.is_loopback or "%" in str(address):
            raise ValueError(f"{str(address)!r} cannot be a next hop")
    if len({ip_address(address).version for address in addresses}) < len(addresses):
        raise ValueError("takes at most one IPv4 and one IPv6 address")
    return addresses


Communities: TypeAlias = Annotated[tuple[Annotated[str, PlainValidator(_community)], ...], OneOrMore]
NextHops: TypeAlias = Annotated[tuple[AddressText, ...], OneOrMore, AfterValidator(_one_of_each_version)]


class GoBgpSettings(Section):
    """FlowSpec, blackhole and divert routes, announced by a GoBGP speaker that is already running."""

    kind: Literal["gobgp"] = Field(default="gobgp", description="The kind of back end.")
    api: Annotated[tuple[str, int] | Path, PlainValidator(_api)] = Field(
        default=(LOOPBACK, 50051),
        description="Where the speaker's API listens: unix:///PATH or ADDRESS:PORT. The API has no password, "
        "so only a socket keeps out the machine's other users, such as the sensor's.",
        examples=["unix:///run/gobgpd/api.sock"],
    )
    blackhole_communities: Communities = Field(
        default=("65535:666",),
        min_length=1,
        max_length=16,
        description="The communities that ask a peer to drop all traffic to a host.",
        examples=[["65535:666"]],
    )
    blackhole_next_hops: NextHops = Field(
        default=(),
        description="The next hop of blackhole routes, one for each IP version. Without one, it is the "
        "speaker's own address, which needs a session of that version.",
        examples=[["192.0.2.1", "100::1"]],
    )
    divert_next_hops: NextHops = Field(
        default=(),
        description="The scrubber that diverted traffic goes to, one address for each IP version. Without "
        "one, nothing of that version is diverted.",
        examples=[["198.51.100.7", "2001:db8:5::7"]],
    )
    most_routes: WholeNumber = Field(
        default=100,
        ge=1,
        le=10_000,
        description="The most FlowSpec routes of Floodline's at one time, since routers hold few. A rule "
        "takes one for each source, and one for each trusted source or never-mitigated host it could hit.",
    )
    marker: WholeNumber = Field(
        default=4_200_000_666,
        ge=2,
        le=4_294_967_292,
        multiple_of=2,
        description="Large communities that start with this even number, or the next, mark a route as "
        "Floodline's. Enforcers that share a speaker each need their own.",
    )
