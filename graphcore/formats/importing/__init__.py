"""What the importers of ONNX and of PyTorch share: tables of rules, and ops that both have."""
