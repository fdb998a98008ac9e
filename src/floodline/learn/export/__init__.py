"""From a fitted method to an ONNX graph and a model file."""
