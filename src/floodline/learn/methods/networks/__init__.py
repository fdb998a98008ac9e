"""What the neural methods share: one training loop, a few layers, and the way to ONNX."""
