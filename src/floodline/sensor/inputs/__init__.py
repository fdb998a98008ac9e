"""The live inputs: network interfaces, flow exports, goflow2 and a capture played back."""
