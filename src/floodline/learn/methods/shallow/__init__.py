"""Shallow models that several papers use, each with its own ONNX graph."""
