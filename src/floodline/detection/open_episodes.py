"""The incidents in progress. Their targets never overlap: those that meet become one."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from floodline.detection.episode import Episode
from floodline.detection.spread import SPREAD_HOSTS, covering
from floodline.measure.state import BLOCK, HOST_BITS
from floodline.traffic.addresses import Network, halves, holds, meet, within

_NEIGHBOURS_FILL = 1 / 4  # two spread attacks are one if they fill this much of the range around them


class OpenEpisodes:
    def __init__(self) -> None:
        self._on_hosts: dict[tuple[int, int], Episode] = {}
        self._on_ranges: list[Episode] = []
        self._hosts_hit: Counter[Network] = Counter()  # by block

    def __iter__(self) -> Iterator[Episode]:
        return iter([*self._on_hosts.values(), *self._on_ranges])

    def add(self, episode: Episode) -> None:
        if episode.target.num_addresses > 1:
            self._on_ranges.append(episode)
        else:
            self._on_hosts[halves(episode.target.network_address)] = episode
            self._hosts_hit[_block_of(episode.target)] += 1

    def remove(self, episode: Episode) -> None:
        if episode.target.num_addresses > 1:
            self._on_ranges.remove(episode)
            return
        del self._on_hosts[halves(episode.target.network_address)]
        self._hosts_hit[block := _block_of(episode.target)] -= 1
        if not self._hosts_hit[block]:
            del self._hosts_hit[block]

    def around(self, target: Network) -> Episode | None:
        if target.num_addresses == 1 and (episode := self._on_hosts.get(halves(target.network_address))):
            return episode
        return next((episode for episode in self._on_ranges if holds(episode.target, target)), None)

    def are_victims(self, high: NDArray[np.uint64], low: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found = np.array([each in self._on_hosts for each in zip(high.tolist(), low.tolist(), strict=True)])
        for episode in self._on_ranges:
            found |= within(high, low, episode.target)
        return found

    def range_hit_around(self, host: Network) -> Network | None:
        """The range of the victims in a host's block, once they are enough for a spread attack."""
        if self._hosts_hit[block := _block_of(host)] < SPREAD_HOSTS:
            return None
        return covering(*(each.target for each in self._on_hosts.values() if holds(block, each.target)))

    def widen(self, episode: Episode, hit: Network) -> None:
        """Make an episode cover a range, and take in those that turn out to be the same attack."""
        self.remove(episode)
        episode.target = covering(episode.target, hit)
        while others := [other for other in self if _is_same_attack(episode.target, other.target)]:
            for other in others:
                self.remove(other)
                episode.target = covering(episode.target, other.target)
                episode.absorb(other)
        self.add(episode)


def _block_of(network: Network) -> Network:
    length = network.max_prefixlen - HOST_BITS[network.version][BLOCK]
    return network.supernet(new_prefix=min(length, network.prefixlen))


def _is_same_attack(spread: Network, other: Network) -> bool:
    if meet(spread, other):
        return True
    if other.version != spread.version or other.num_addresses == 1:
        return False
    around = covering(spread, other)
    filled = (spread.num_addresses + other.num_addresses) / around.num_addresses
    return holds(_block_of(spread), around) or filled >= _NEIGHBOURS_FILL
