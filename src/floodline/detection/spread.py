"""Finding the range of addresses that a spread attack really hits."""

from ipaddress import ip_network

import numpy as np

from floodline.traffic.addresses import Network, network_of
from floodline.traffic.record import Rows

SPREAD_HOSTS = 6  # fewer hosts are attacks of their own


def hit_range(rows: Rows, strays: float) -> Network:
    """The narrowest prefix that holds all of the rows' weight but a share of `strays`."""
    rows = rows[np.lexsort((rows["destination_low"], rows["destination_high"]))]
    addresses = [high << 64 | low for high, low in rows[["destination_high", "destination_low"]].tolist()]
    weight_until = np.cumsum(rows["weight"], dtype=float)
    needed = weight_until - rows["weight"] + (1 - strays) * weight_until[-1] * (1 - 1e-9)
    runs = enumerate(np.searchsorted(weight_until, needed).tolist())
    host_bits, first = min(
        ((addresses[first] ^ addresses[last]).bit_length(), first) for first, last in runs if last < len(rows)
    )
    return network_of(rows[first]["destination_high"], rows[first]["destination_low"], host_bits)


def covering(*networks: Network) -> Network:
    """The narrowest prefix around prefixes of one IP version."""
    first = min(int(network.network_address) for network in networks)
    last = max(int(network.broadcast_address) for network in networks)
    length = networks[0].max_prefixlen - (first ^ last).bit_length()
    return ip_network((networks[0].network_address, length), strict=False)
