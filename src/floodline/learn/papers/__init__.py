"""The published methods. Each is a short recipe on the shared parts."""
