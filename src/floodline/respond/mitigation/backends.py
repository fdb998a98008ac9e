"""The back ends that the settings ask for."""

from collections.abc import Sequence
from typing import cast

from floodline.respond.backends.backend import Backend
from floodline.respond.mitigation.settings import BackendSettings


def backends_for(settings: Sequence[BackendSettings]) -> dict[str, Backend]:
    """By name: the kind, and from the second of a kind on its place, as in "ovs-2"."""
    backends = {}
    for place, each in enumerate(settings):
        earlier = sum(other.kind == each.kind for other in settings[:place])
        backends[f"{each.kind}-{earlier + 1}" if earlier else each.kind] = _backend(each)
    return backends


def _backend(settings: BackendSettings) -> Backend:
    if settings.kind == "nftables":
        from floodline.respond.backends.nftables import Nftables

        return cast(Backend, Nftables(settings))
    if settings.kind == "gobgp":
        from floodline.respond.backends.gobgp import GoBgp

        return GoBgp(settings)
    from floodline.respond.backends.ovs import OpenVSwitch

    return OpenVSwitch(settings)
