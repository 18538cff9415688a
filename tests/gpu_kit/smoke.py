"""Says what the machine has, and trains a small model on the GPU and on the reference."""

import platform
from importlib import metadata

LIBRARIES = "cuda-bindings", "llvmlite", "numba", "numpy", "onnx", "pycuda", "pytest", "torch"


def losses(backend):
    import numpy as np

    import graphcore as gx
    from graphcore import nn, optim

    g, images = gx.Graph(seed=0), np.random.default_rng(0).normal(size=(50, 40))
    x, y = g.input("x", ("batch", 40)), g.input("y", ("batch",), "int64")
    model = nn.Sequential(nn.Linear(g, 40, 70), nn.ReLU(), nn.Linear(g, 70, 10))
    loss = nn.cross_entropy(model(x), y)
    updates = optim.SGD(model.parameters(), lr=0.5).step(gx.grad(loss, model.parameters()))
    step = g.compile(loss, updates=updates, backend=backend)
    return np.array([step(x=images, y=images[:, :10].argmax(-1)) for _ in range(5)])


def main():
    # graphcore is imported only after this, since a library that is missing or old may stop it.
    print("Python", platform.python_version(), "on", platform.platform())
    for name in LIBRARIES:
        print(name, next((each.version for each in metadata.distributions(name=name)), "MISSING"))

    from graphcore.backends.cuda import device, nvrtc

    gpu = device.current()
    print("NVRTC {}.{}, and a driver for CUDA".format(*nvrtc.version()), end=" ")
    print(gpu.cuda.get_driver_version() / 1000)
    name = gpu.cuda.Device(gpu.ordinal).name()
    print(f"{name}: {gpu.architecture}, {gpu.processors} multiprocessors")
    ours, reference = losses("cuda"), losses("numpy")
    assert abs(ours - reference).max() < 1e-4, f"the losses are {ours}, not {reference}"
    print("Five steps of training match the reference")


if __name__ == "__main__":
    main()
