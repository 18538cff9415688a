"""The PyTorch front end: `torch.compile`'s backend, `gx.from_torch`, and `.pt2` files.

Each has PyTorch trace the model to ATen ops with no side effects, and builds those by `ops/`.
"""
