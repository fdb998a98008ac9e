"""A whole provider's network, as its routers' samples or flow records show it."""

from floodline.scenarios.provider.attacks import Flood, FloodLabel
from floodline.scenarios.provider.scene import Provider

__all__ = ["Flood", "FloodLabel", "Provider"]
