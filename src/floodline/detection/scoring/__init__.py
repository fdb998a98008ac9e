"""The models that say how likely a window is to be an attack."""
