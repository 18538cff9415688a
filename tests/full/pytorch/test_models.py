"""Well-known architectures run unchanged and in strict mode, and match eager mode."""

import copy

import pytest
import torch
import transformers
from torch._dynamo.utils import counters

from benchmarks.torch_compile import ARCHITECTURES
from benchmarks.torch_models import example, first_result
from examples import torch_finetune

OPTIONS = {"strict": True, "eager_dropout": True}


def step(model, run, inputs):
    torch.manual_seed(1)
    y = first_result(run(**inputs))
    (y.square().mean() + y.mean()).backward()
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()]
    return [y.detach(), torch.cat([x.flatten() for x in gradients]), *model.buffers()]


def distance(ours, theirs):
    return float((ours - theirs).double().norm() / (theirs.double().norm() + 1e-9))


def nudged(model, seed):
    """A copy whose weights differ in their last bit."""
    twin, generator = copy.deepcopy(model), torch.Generator().manual_seed(seed)
    for x in twin.parameters():
        x.data *= 1 + torch.randint(-1, 2, x.shape, generator=generator) * 2.0**-23
    return twin


@pytest.mark.parametrize("name", [*ARCHITECTURES, "mobilenetv2 with no kinks"])
def test_forward_and_backward_match(name):
    model, inputs = example(name.split()[0])
    for layer in model.modules() if "no kinks" in name else ():
        if isinstance(getattr(layer, "activation", None), torch.nn.ReLU6):
            layer.activation = torch.nn.SiLU()
    # Its dropout stays off, as float64 would draw other masks, but its norms train.
    model.eval()
    for norm in (x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.train()
    # One ReLU that rounds to its other side moves eager mode's own gradient by up to a percent.
    twins = [copy.deepcopy(model), *(nudged(model, seed) for seed in range(6))]
    exact = copy.deepcopy(model).double()
    before = counters["stats"]["unique_graphs"]
    ours = step(
        model, torch.compile(model, backend="graphcore", options=OPTIONS, fullgraph=True), inputs
    )
    assert counters["stats"]["unique_graphs"] > before
    wide = {
        k: x.double() if torch.is_tensor(x) and x.is_floating_point() else x
        for k, x in inputs.items()
    }
    steps = (step(twin, twin, inputs) for twin in twins)
    for found, right, *theirs in zip(ours, step(exact, exact, wide), *steps, strict=True):
        assert distance(found, right) <= 3 * max(distance(x, right) for x in theirs) + 2e-5


def test_with_its_dropout_a_model_trains_as_in_eager_mode():
    model, inputs = example("bert")
    eager = copy.deepcopy(model.train())
    ours = step(model, torch.compile(model, backend="graphcore", options=OPTIONS), inputs)
    assert max(map(distance, ours, step(eager, eager, inputs))) < 1e-4


def test_generate_gives_the_same_tokens_with_no_compile_for_each():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "The bicycle was", return_tensors="pt"
    )
    settings = {"min_new_tokens": 24, "max_new_tokens": 24, "do_sample": False}
    expected, before = model.generate(**prompt, **settings), counters["stats"]["unique_graphs"]
    model.forward = torch.compile(
        model.forward, backend="graphcore", options=OPTIONS, fullgraph=True
    )
    assert torch.equal(model.generate(**prompt, **settings), expected)
    assert 0 < counters["stats"]["unique_graphs"] - before <= 3


def test_the_example(tmp_path, capsys):
    torch_finetune.main(tmp_path / "digits.gxb")
    accuracies = [float(line.split()[-1][:-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(accuracies) == 4
    assert min(accuracies) > 90
