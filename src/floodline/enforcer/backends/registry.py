"""The back ends that the settings ask for."""

from collections.abc import Sequence
from typing import cast

from floodline.config.mitigation import BackendSettings
from floodline.enforcer.backends.backend import Backend


def backends_for(settings: Sequence[BackendSettings]) -> dict[str, Backend]:
    """By name: the kind, and from the second of a kind on its place, as in "ovs-2"."""
    backends = {}
    for place, chosen in enumerate(settings):
        earlier = sum(other.kind == chosen.kind for other in settings[:place])
        backends[f"{chosen.kind}-{earlier + 1}" if earlier else chosen.kind] = _backend(chosen)
    return backends


def _backend(settings: BackendSettings) -> Backend:
    if settings.kind == "nftables":
        from floodline.enforcer.backends.nftables import Nftables

        return cast(Backend, Nftables(settings))
    if settings.kind == "gobgp":
        from floodline.enforcer.backends.gobgp import GoBgp

        return GoBgp(settings)
    from floodline.enforcer.backends.ovs import OpenVSwitch

    return OpenVSwitch(settings)
