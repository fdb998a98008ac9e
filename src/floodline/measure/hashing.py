"""Seeded 64-bit hashes of addresses and flows."""

import numpy as np

from floodline.compiled import folded_product, inlined
from floodline.traffic.record import Row

Hash = np.uint64

_ODD_A = np.uint64(0x9E3779B97F4A7C15)
_ODD_B = np.uint64(0xD6E8FEB86659FD93)


@inlined
def combine(first: Hash, second: Hash) -> Hash:
    return np.uint64(folded_product(folded_product(first ^ _ODD_A, second ^ _ODD_B), _ODD_A))


@inlined
def address_hash(high: Hash, low: Hash, seed: Hash) -> Hash:
    return combine(high ^ seed, low ^ (seed * _ODD_B))


@inlined
def with_port(address: Hash, port: int) -> Hash:
    return address + np.uint64(port) * _ODD_A


@inlined
def flow_hash(row: Row, source: Hash, destination: Hash) -> Hash:
    """The same for both directions of a flow, but for the lowest bit, which says who sent the row."""
    sender, receiver = with_port(source, row.source_port), with_port(destination, row.destination_port)
    protocol = row.quoted_protocol if row.quoted_protocol else row.protocol
    either_way = combine(min(sender, receiver), max(sender, receiver) + np.uint64(protocol))
    return (either_way & ~np.uint64(1)) | np.uint64(sender < receiver)
