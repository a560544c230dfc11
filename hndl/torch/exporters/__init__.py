"""`torch.export` and ONNX."""
