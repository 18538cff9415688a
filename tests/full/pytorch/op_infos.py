"""Judges the front end by PyTorch's own OpInfo suite, in strict mode, with gradients.

An op passes if every sample does. It is wrong if any gives another value, shape or dtype than
PyTorch's, or raises anything but a refusal. Samples are traced by AOTAutograd with no Dynamo, whose
graph breaks would run an op in PyTorch unseen.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import cache, partial

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import graphcore as gx
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch import tensors
from graphcore.formats.pytorch.backend import compile_graph

REQUIRED = 480

TOLERANCE = 2e-5
"""Of the result's largest element. A value beyond it may still be as near float64's as eager's."""

DRAWS = "bernoulli cauchy exponential geometric log_normal multinomial normal rand uniform"
DRAWS = tuple(DRAWS.split())
"""Ops that are a draw from PyTorch's generator and no more. They are checked, but counted apart."""

NOISY = "dropout", "rrelu", "attention"
"""Parts of the names of ops that may draw."""

UNWRITTEN = ("empty", "new_empty")
"""Ops whose values mean nothing."""


CHANGES = {"ties": lambda x: (x / 3).round(), "saturated": lambda x: x * 30}
"""What may be done to the samples, to reach the edges where gradients go wrong."""


class Refused(Exception):
    pass


@cache
def op_infos():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    return {op.full_name: op for op in op_db if torch.float32 in op.supported_dtypes("cpu")}


class Call(torch.nn.Module):
    """An op on one sample, as a function of the sample's tensors."""

    def __init__(self, op, sample, change=None):
        super().__init__()
        self.op = op
        self.leaves, self.structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [x.detach() for x in self.leaves if torch.is_tensor(x)]
        self.trained = [x.requires_grad for x in self.leaves if torch.is_tensor(x)]
        if change:
            pairs = zip(self.tensors, self.trained, strict=True)
            self.tensors = [
                CHANGES[change](x) if is_trained and x.layout == torch.strided else x
                for x, is_trained in pairs
            ]

    def arguments(self, dtype=None):
        def fresh(x, is_trained):
            x = x.to(dtype) if dtype and x.dtype == torch.float32 else x
            return x.detach().requires_grad_(is_trained)

        return list(
            map(fresh, [x.clone() if x.is_sparse else _twin(x) for x in self.tensors], self.trained)
        )

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self.leaves]
        first, rest, named = tree_unflatten(leaves, self.structure)
        results = tree_leaves(self.op(first, *rest, **named))
        if not all(map(torch.is_tensor, results)):
            raise Refused("it gives no tensor")
        return [y.clone() for y in results]  # A view would be PyTorch's to make.


def _twin(x):
    """A copy with the same strides, in a copy of the whole storage."""
    if x.layout != torch.strided:
        return x.clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _seeds(results):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(y.shape, generator=generator).to(y.dtype) for y in results]


def with_gradients(function, arguments):
    torch.manual_seed(42)  # As the samples of random ops do, which a trace cannot record.
    results = list(function(*arguments))
    trained = [x for x in arguments if x.requires_grad]
    if not (ends := [y for y in results if y.requires_grad]) or not trained:
        return [*results, *(x for x in arguments if not x.requires_grad)]
    found = torch.autograd.grad(ends, trained, _seeds(ends), materialize_grads=True)
    return [*results, *found, *(x for x in arguments if not x.requires_grad)]


def compiled(call, backend):
    options = {"strict": True, "backend": backend, "eager_dropout": True, "threads": 1}
    try:
        function = compile_graph(call, call.arguments(), options=options)
    except gx.BackendError as error:
        raise Refused(error.message.rpartition("ops: ")[2]) from None
    except Exception as error:
        if _is_from(error, "pytorch/partition"):
            raise
        raise Refused(f"PyTorch cannot trace it: {error!r:.100}") from None
    return with_gradients(function, call.arguments())


class Imported(torch.autograd.Function):
    """A graph from `gx.from_torch`, which graphcore differentiates."""

    @staticmethod
    def forward(ctx, graph, backend, *arguments):
        ctx.graph, ctx.backend = graph, backend
        ctx.feed = dict(zip(graph.inputs, map(tensors.copied, arguments), strict=True))
        results = Imported.run(ctx, list(graph.outputs.values()))
        return tuple(results)

    @staticmethod
    def backward(ctx, *seeds):
        graph, wanted = ctx.graph, ctx.needs_input_grad[2:]
        pairs = zip(graph.outputs.values(), seeds, strict=True)
        total = sum((y * tensors.copied(g)).sum() for y, g in pairs if g.is_floating_point())
        trained = list(itertools.compress(graph.inputs.values(), wanted))
        found = gx.grad(total, trained)
        given = iter(Imported.run(ctx, [found.get(x, gx.zeros_like(x)) for x in trained]))
        return None, None, *(next(given) if is_wanted else None for is_wanted in wanted)

    @staticmethod
    def run(ctx, outputs):
        inputs = list(ctx.graph.inputs.values())
        program = ctx.graph.compile(outputs, inputs=inputs, backend=ctx.backend)
        return [tensors.shared(y.copy()) for y in program(*ctx.feed.values())]


def imported(call, backend):
    try:
        graph = gx.from_torch(call, tuple(call.arguments()))
    except Exception as error:
        if isinstance(error, UnsupportedError) or not _is_from(error, "pytorch/importer"):
            raise Refused(f"{error!r:.100}") from None
        raise
    differentiable = [y.requires_grad for y in call(*call.arguments())]

    def function(*arguments):
        results = zip(Imported.apply(graph, backend, *arguments), differentiable, strict=True)
        with torch.no_grad():  # A graph makes no write to an input.
            call(*arguments)
        return [y if is_differentiable else y.detach() for y, is_differentiable in results]

    return with_gradients(function, call.arguments())


def _is_from(error, file):
    frames = traceback.walk_tb(error.__traceback__)
    return any(file in frame.f_code.co_filename for frame, _ in frames)


def check(found, expected, precise):
    assert len(found) == len(expected), "the number of results differs"
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {at}: its type"
        if not theirs.is_floating_point():
            assert torch.equal(ours, theirs), f"result {at}: {ours} is not {theirs}"
            continue
        ours, theirs = ours.detach().double(), theirs.detach().double()
        scale = theirs.nan_to_num(0, 0, 0).abs().max() if theirs.numel() else 0
        slack = max(TOLERANCE, 2 * torch.finfo(found[at].dtype).eps) * (1 + scale)
        if not (is_near := torch.isclose(ours, theirs, 0, float(slack), equal_nan=True)).all():
            exact = precise()[at].detach()
            is_near |= (ours - exact).abs() <= 4 * (theirs - exact).abs().nan_to_num(
                0, 0
            ).max() + slack
            assert is_near.all(), f"result {at}: {ours[~is_near][:3]} is not {theirs[~is_near][:3]}"


def outcome(name, backend="numba", most=None, way=compiled, change=None):
    """A verdict and its reason, for all of an op's samples or for `most` that are evenly spaced."""
    op, verdict = op_infos()[name], ("refused", "it has no sample that eager runs")
    if way is imported and (name.startswith(DRAWS) or any(part in name for part in NOISY)):
        return "refused", "its draws are the graph's own"
    with warnings.catch_warnings(action="ignore"):
        samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
        step = max(len(samples) / (most or len(samples) or 1), 1)
        for at in dict.fromkeys(
            int(n * step) for n in range(min(len(samples), most or len(samples)))
        ):
            call = Call(op, samples[at], change)
            try:
                expected = with_gradients(call, call.arguments())
            except Refused as refusal:
                return "refused", str(refusal)
            except Exception:
                continue
            try:
                found = way(call, backend)
                if name.startswith(UNWRITTEN):
                    found, expected = (
                        [y.new_zeros(y.shape) for y in ys] for ys in (found, expected)
                    )
                check(
                    found,
                    expected,
                    cache(partial(with_gradients, call, call.arguments(torch.float64))),
                )
            except Refused as refusal:
                return "refused", str(refusal)
            except Exception as error:
                return (
                    "wrong",
                    f"sample {at}: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
                )
            verdict = "drawn" if name.startswith(DRAWS) else "passed", ""
    return verdict


def _named_outcome(name, **options):
    torch.set_num_threads(1)
    return name, *outcome(name, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numba")
    parser.add_argument("--match", nargs="*", help="only the ops with one of these in their names")
    parser.add_argument("--samples", type=int, help="at most so many for each op")
    parser.add_argument("--refusals", action="store_true", help="say why each is refused")
    parser.add_argument("--from-torch", action="store_true", help="judge gx.from_torch instead")
    parser.add_argument("--change", choices=CHANGES, help="move the samples to an edge")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    names = [name for name in op_infos() if any(part in name for part in options.match or [""])]
    counts = Counter(passed=0, drawn=0, refused=0, wrong=0)
    judge = partial(
        _named_outcome,
        backend=options.backend,
        most=options.samples,
        way=imported if options.from_torch else compiled,
        change=options.change,
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPHCORE_CACHE_DIR"] = folder
        with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
            for name, verdict, reason in pool.imap_unordered(judge, names):
                counts[verdict] += 1
                if verdict == "wrong" or (verdict == "refused" and options.refusals):
                    print(f"{verdict}: {name}: {reason}", flush=True)
    print(f"of {len(names)} ops: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    is_whole = not (options.match or options.from_torch or options.change)
    sys.exit(counts["wrong"] > 0 or (is_whole and counts["passed"] < REQUIRED))


if __name__ == "__main__":
    main()
