"""timm's resnet18 on one image. Its ONNX file is written here, with the batch norms left in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import contenders, onnx_files
from benchmarks.workload import Call, Data, Workload, normal_data

SHAPE = 1, 3, 224, 224
STATISTICS = "weight", "bias", "running_mean", "running_var"
EPS = 1e-5


def _weights() -> Data:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return {name: array for name, array in weights.items() if array.ndim}


def _features(x: Any, convolve: Callable[..., Any], **ops: Callable[..., Any]) -> Any:
    """The network up to its head. `convolve` takes the names of a convolution and of its norm."""
    relu, add = ops["relu"], ops["add"]
    x = ops["pool"](relu(convolve(x, "conv1", "bn1", 2)))
    for stage in range(1, 5):
        for block in range(2):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = relu(convolve(x, f"{at}.conv1", f"{at}.bn1", stride))
            y = convolve(y, f"{at}.conv2", f"{at}.bn2", 1)
            if stride > 1:
                x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = relu(add(y, x))
    return x


@contextmanager
def _exported() -> Iterator[Path]:
    import onnx
    from onnx import helper

    weights, nodes = _weights(), list[Any]()

    def node(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name := f"value{len(nodes)}"], **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        y = node("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[margin] * 4)
        return node("BatchNormalization", y, *(f"{norm}.{s}" for s in STATISTICS), epsilon=EPS)

    pool = partial(node, "MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = _features("x", convolve, relu=partial(node, "Relu"), add=partial(node, "Add"), pool=pool)
    x = node("Flatten", node("GlobalAveragePool", x))
    scores = node("Gemm", x, "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, (SHAPE[0], 1000))],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "resnet18.onnx"))
        yield path


def _torch(data: Data) -> Call:
    """With its batch norms folded and its channels last, as PyTorch advises for inference."""
    torch = contenders.import_torch()
    f, tensor = torch.nn.functional, partial(torch.tensor, device=contenders.device())
    weights = {name: tensor(array) for name, array in _weights().items()}

    @cache
    def folded(conv: str, norm: str) -> tuple[Any, Any]:
        scale, shift, mean, variance = (weights[f"{norm}.{s}"] for s in STATISTICS)
        fuse = torch.nn.utils.fuse_conv_bn_weights
        weight, bias = fuse(weights[f"{conv}.weight"], None, mean, variance, EPS, scale, shift)
        return weight.contiguous(memory_format=torch.channels_last), bias

    def convolve(x: Any, conv: str, norm: str, stride: int) -> Any:
        weight, bias = folded(conv, norm)
        return f.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def forward(x: Any) -> Any:
        pool = partial(f.max_pool2d, kernel_size=3, stride=2, padding=1)
        x = _features(x, convolve, relu=torch.relu_, add=torch.Tensor.add_, pool=pool)
        return f.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])

    x = tensor(data["x"]).contiguous(memory_format=torch.channels_last)
    return contenders.finished(partial(torch.inference_mode()(forward), x))


WORKLOADS = [
    Workload(
        "resnet18",
        "timm's resnet18.a1_in1k from ONNX, on one image of 3x224x224",
        normal_data(x=SHAPE),
        {
            "graphcore": onnx_files.graphcore(_exported, passes=["fold_batch_norm", "default"]),
            "torch": _torch,
            "onnxruntime": onnx_files.onnxruntime(_exported),
        },
        flops=2 * 1_814_073_344,  # The multiplications of direct convolutions, and of the head.
    )
]
