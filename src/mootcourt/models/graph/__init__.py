"""Model files as differentiable networks. Both readers lower to ONNX's operators, each written once."""
