"""The forms that the public functions accept for their arguments."""

import os
from collections.abc import Callable, Iterable
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TypeAlias

from floodline.traffic.addresses import Network, parse_network

AnyPath: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int | None], None]


def as_paths(paths: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def as_optional_path(path: AnyPath | None) -> Path | None:
    return Path(path) if path else None


def as_words(words: str | Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(words)


def as_networks(networks: str | Network | Iterable[str | Network]) -> list[Network]:
    if isinstance(networks, str | IPv4Network | IPv6Network):
        return [parse_network(networks)]
    return [parse_network(network) for network in networks]
