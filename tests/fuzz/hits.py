"""What a case reaches of the compiler, and all that a long run has to reach.

A hit is a group and a name. The ops, the rules and the ways of packing are read off the source, so
a new one is missed until a move reaches it.
"""

import contextlib
from collections import Counter
from functools import cache, partial
from importlib import import_module
from itertools import product
from unittest import mock

import numpy as np

from graphcore.backends.numba import NumbaBackend
from graphcore.backends.numba.codegen import dots, packing, row_panels
from graphcore.backends.numba.codegen.attention import KEYS
from graphcore.backends.numba.codegen.depthwise import Depthwise
from graphcore.backends.numba.codegen.few_queries import few_queries
from graphcore.backends.numba.codegen.gemv import Gemv
from graphcore.backends.numba.codegen.generator import emit_kernel
from graphcore.backends.numba.codegen.matmul import Matmul
from graphcore.backends.numba.codegen.microkernel import Access
from graphcore.backends.numba.codegen.nest import Nest
from graphcore.backends.numba.codegen.selection import Variants
from graphcore.backends.numba.codegen.sorting import MAX_INSERTED
from graphcore.backends.numba.codegen.winograd import Winograd
from graphcore.backends.numba.llvm.target import host
from graphcore.compilers import row_updates
from graphcore.compilers.fusion import filter_groups
from graphcore.compilers.fusion.permuted import stored_permuted
from graphcore.compilers.kernels import copies, kir, margins, partials, signs, sweeps
from graphcore.compilers.kernels.contraction import as_contraction, extent
from graphcore.compilers.rewrite import Rule
from graphcore.ir import Composite, dims, dtypes, ops
from graphcore.ir.dtypes import INT8, UINT8
from graphcore.ir.op import Kind
from tests.fuzz.builder import DTYPES
from tests.fuzz.case import names_in
from tests.fuzz.looping import Native

PACKINGS = [name for name in vars(packing.Packer) if name.startswith("_pack_")]
LEFTS = [
    f"left {kind.__name__}" for kind in (row_panels.InPlace, *row_panels.InPlace.__subclasses__())
]
LOOPED = [f"looped.{name}" for name in vars(Native) if not name.startswith("_")]


def _loops(nest):
    return [vectors.axis for vectors in nest._loops]


def _scatters(kernel):
    return [store for store in kernel.stores if kir.indirections(store.index)]


def _has(items, kind):
    return any(isinstance(item, kind) for item in items)


NESTS = {
    "lanes across rows": lambda nest: nest._rows.axis,
    "lanes across rows, with inner loops": lambda nest: nest._rows.axis and nest._loops,
    "lanes along a loop": lambda nest: not nest._rows.axis and any(_loops(nest)),
    "scalar": lambda nest: not nest._rows.axis and not any(_loops(nest)),
    "the steps of a scan": lambda nest: nest.kernel.ordered,
    "prefetches": lambda nest: any(nest._streams.values()),
    "unrolled": lambda nest: any(v.wide > nest._lanes for v in [nest._rows, *nest._loops]),
}
KERNELS = {
    "reduction": lambda k: _has(k.values, kir.Reduce),
    "less its peak": lambda k: any(signs.minus_maxima(k)),
    "scan": lambda k: _has(k.values, kir.Scan),
    "gather": lambda k: any(kir.indirections(load.index) for load in k.loads),
    "scatter that sets": lambda k: any(not store.combine for store in _scatters(k)),
    "scatter that adds": lambda k: any(store.combine for store in _scatters(k)),
    "scatter in parts": lambda k: any(
        at.value.varies & set(k.rows) and loop.ordered
        for loop in k.loops
        for store in _scatters(k)
        for at in kir.indirections(store.index)
    ),
    "check": lambda k: _has(k.statements, kir.Check),
    "guarded load": lambda k: any(load.operands for load in k.loads),
    "row kept between loops": lambda k: k.locals and not _has(k.body, kir.Sort),
    "several loops": lambda k: len(k.loops) > 1,
    "several results": lambda k: sum(not store.buffer.local for store in k.stores) > 1,
    "channels last": lambda k: any(buffer.order for buffer in k.arguments),
    "matrix packed beforehand": lambda k: _has(k.arguments, kir.Panels),
    "symbolic size": lambda k: k.symbols,
}
PRODUCTS = {
    "16-bit operands": lambda p: dtypes.is_half(p.reduction.dtype),
    "batched": lambda p: p.batch,
    "taps": lambda p: p.taps,
    "epilogue": lambda p: any(isinstance(each.value, kir.Apply) for each in p.epilogue),
}
LOWERINGS = {
    "reduction in parts": (partials, "_is_worth_splitting"),
    "columns in parts": (partials, "runs_down_columns"),
    "a kernel for each sweep": (sweeps, "_peeled"),
    "updated by rows": (row_updates, "_by_rows"),
    "groups merged": (filter_groups, "_merged"),
    "written into its pad": (margins, "lower_margins"),
    "written into its whole": (copies, "lies_in"),
}
"""Each is reached if that function returns something true."""
UPDATES = {
    "in place": lambda plan: any(b != at in plan.variables for b, at in plan.alias_targets.items()),
    "copied in at the end": lambda plan: any(
        store.buffer in plan.variables for kernel in plan.kernels for store in kernel.stores
    ),
    "resized": lambda plan: plan.resized,
}


@cache
def required():
    rules = vars(import_module("graphcore.compilers.simplify")).values()
    # No tensor function makes an effect: only the pass that splits a program over ranks does.
    made = set(ops.BY_NAME.values()) - set(ops.of_kind(Kind.EFFECT, Kind.PLACEHOLDER))
    run = [op for op in made if not isinstance(op, Composite) or op in NumbaBackend.composites]
    groups = {
        "primitives": [*(op.name for op in run), "a user's op"],
        "rules": [rule.name for rule in rules if isinstance(rule, Rule)],
        "dtypes": [name for names in DTYPES.values() for name in names],
        "dims": ["0", "1", "more"],
        "kernels": [
            *KERNELS,
            *LOWERINGS,
            "hoisted",
            "output stored permuted",
            "sort by insertion",
            "sort by radix",
        ],
        "Nest": [*NESTS, "shared between threads"],
        "Attention": [
            "one block of keys",
            "several blocks of keys",
            "few queries",
            "shared between threads",
        ],
        "Matmul": [
            *PRODUCTS,
            *PACKINGS,
            *LEFTS,
            *map(str, Access),
            "inlined",
            "several blocks of K",
            "shared between threads",
        ],
        "Depthwise": ["whole blocks", "a short row", "shared between threads"],
        "Gemv": ["one row", "several rows"],
        "Variants": ["Gemv", "Matmul", "BlockGemv", "BlockMatmul"],
        "dots": [
            *(
                f"Matmul {dots.byte_dot(host(), *pair).name}"
                for pair in product([INT8, UINT8], repeat=2)
            ),
            f"Matmul {dots.INTEGERS.name}",
            f"Gemv {dots.byte_dot(host(), UINT8, INT8).name}",
            *[f"Matmul {dots.BFLOAT16_PAIRS.name}"] * host().pairs_bfloat16,
        ],
        "Winograd": ["frozen weights", "weights of each call", "shared between threads"],
        "masked filters": ["in no channel", "in some channels", "in every channel"],
        "values": ["hidden from attention, and not finite", "seen by attention, and not finite"],
        "tuned": ["Nest by 1", "Nest by 2", "Nest by 4", "Matmul by 2", "Matmul by 3"],
        "recovered": ["softmax", "standardize", "gelu", "attention"],
        "updates": UPDATES,
        "comparisons": ["calls that raise", "gradients that agree", *LOOPED],
    }
    return {(group, name) for group, names in groups.items() for name in names}


@contextlib.contextmanager
def while_compiling():
    """Gives a set, which gains the hits that leave no trace in a program."""
    found, apply = set(), Rule.apply
    recovery = import_module("graphcore.compilers.recover")
    replace = recovery._replaced

    def applied(rule, node):
        if result := apply(rule, node):
            found.add(("rules", rule.name))
        return result

    def lowered(name, function, *arguments):
        if result := function(*arguments):
            found.add(("kernels", name))
        return result

    def replaced(module, finders):
        result = replace(module, finders)
        new = _composites(result) - _composites(module)
        found.update(("recovered", name) for name in new)
        return result

    with (
        mock.patch.object(recovery, "_replaced", replaced),
        mock.patch.object(Rule, "apply", applied),
        contextlib.ExitStack() as patches,
    ):
        for name, place in LOWERINGS.items():
            patches.enter_context(
                mock.patch.object(*place, partial(lowered, name, getattr(*place)))
            )
        yield found


def _composites(module):
    return Counter(node.op.name for node in module.live_nodes() if isinstance(node.op, Composite))


def of_module(module, calls):
    """The hits that do not depend on the backend."""
    found = {("dims", str(n) if n < 2 else "more") for sizes in calls for n in sizes.values()}
    for node in module.live_nodes():
        name = "a user's op" if isinstance(node.op, ops.UserOp) else node.op.name
        found |= {("primitives", name), ("dtypes", node.dtype.name)}
    return found | {("kernels", "output stored permuted") for _ in stored_permuted(module)}


def of_program(program, calls):
    """The hits of a `numba` program that is called at these dims."""
    native, found = program._executable, of_module(program.module, calls)
    found |= matching("updates", UPDATES, native.main.schedule)
    found |= {("kernels", "hoisted") for _ in native.prologue.kernels}
    plans = [native.main.planner.plan(sizes) for sizes in calls]
    for at, code in enumerate(native.main.codes):
        generator = code.generator
        found |= matching("kernels", KERNELS, generator.kernel)
        found |= {hit for sizes in calls for hit in _at_sizes(generator, sizes)}
        if isinstance(generator, Nest):
            found |= matching("Nest", NESTS, generator)
        elif type(generator) is Matmul:
            found |= matching("Matmul", PRODUCTS, as_contraction(generator.kernel, integers=True))
            found |= _packings(generator)
        elif isinstance(generator, Winograd):
            frozen = native.main.schedule.kernels[at].prepared[0] in native.main.schedule.constants
            found.add(("Winograd", "frozen weights" if frozen else "weights of each call"))
        if code.choice.vectors:
            found.add(("tuned", f"{type(generator).__name__} by {code.choice.vectors}"))
        if any(plan.chunkings[code].is_shared for plan in plans):
            found.add((type(generator).__name__, "shared between threads"))
    return found


def of_prepared_weights(program):
    """How much of each frozen convolution a `numba` program has applied directly, once called."""
    plan = program._executable.main.schedule
    for kernel in plan.kernels:
        if kernel.prepared and (flags := plan.constants.get(kernel.prepared[1])) is not None:
            some = "in some channels" if flags.any() else "in no channel"
            yield "masked filters", "in every channel" if flags.all() else some


def of_values(lines, values):
    """The ways through attention that the values of a call's lines choose."""
    for name, line in lines.items():
        if line.startswith("nn.attention") and values[name].size:
            v, result = (np.isfinite(values[x].astype(float)) for x in (names_in(line)[2], name))
            if not v.all():
                how = "hidden from" if result.all() else "seen by"
                yield "values", f"{how} attention, and not finite"


def _at_sizes(generator, sizes):
    """The ways through a kernel that a call's dims choose between."""
    if isinstance(generator, Variants):
        generator = generator.generators[generator.chosen(sizes)]
        yield "Variants", type(generator).__name__
    if isinstance(generator, Gemv | Matmul):
        yield "dots", f"{type(generator).__name__} {generator._dot.name}"
    if isinstance(generator, Depthwise):
        is_wide = dims.evaluate(generator._of.place.extent, sizes) >= generator._block
        yield "Depthwise", "whole blocks" if is_wide else "a short row"
    if isinstance(generator, Gemv):
        yield "Gemv", "one row" if generator._rows == 1 else "several rows"
    if isinstance(generator, Matmul):
        yield "Matmul", f"left {type(generator._left).__name__}"
        if dims.evaluate(extent(generator._product.k_axes), sizes) > generator._step:
            yield "Matmul", "several blocks of K"
    for statement in generator.kernel.body:
        if isinstance(statement, kir.Sort):
            few = dims.evaluate(statement.order.spec.size, sizes) <= MAX_INSERTED
            yield "kernels", "sort by insertion" if few else "sort by radix"
        elif isinstance(statement, kir.Attention):
            few = dims.evaluate(statement.key.extent, sizes) <= KEYS
            yield "Attention", "one block of keys" if few else "several blocks of keys"
            if 0 < dims.evaluate(statement.query.extent, sizes) <= few_queries(statement):
                yield "Attention", "few queries"


def matching(group, tests, subject):
    return {(group, name) for name, test in tests.items() if test(subject)}


def _packings(generator):
    """Generates the kernel's code again, and sees what that calls."""
    with contextlib.ExitStack() as patches:
        spies = {
            name: patches.enter_context(mock.patch.object(packing.Packer, name))
            for name in PACKINGS
        }
        listing, _ = emit_kernel(generator, host())
    accesses = (each for each in Access if any(each.name.lower() in x for x in listing.routines))
    called = [name for name, spy in spies.items() if spy.called]
    called += ["inlined"] * generator._inlines
    return {("Matmul", name) for name in (*called, *map(str, accesses))}
