"""Runs a case every way, and raises `Mismatch` where two ways disagree.

- Each line on the unoptimised `numpy` backend, against NumPy itself on that line's operands.
  A loop, a branch or a transform is held against its unrolled equivalent.
- The outputs and the variables of the case's backend, and of optimised `numpy`, against those.
- The gradients of a smooth case, against finite differences.
- The bits of the case's backend, against its own with the buffers elsewhere in memory, and
  with its passes' result and its schedule taken from the cache.
"""

import contextlib
import uuid
import warnings
from collections import Counter
from functools import cache, partial
from importlib import import_module
from random import Random
from unittest import mock

import numpy as np

from graphcore.backends.numba.codegen import (
    gemv,
    matmul,
    packing,
    prepacking,
    sharing,
    winograd,
    words,
)
from graphcore.backends.numba.codegen.selection import tilings
from graphcore.backends.numba.runtime import chunking, codes, tuning
from graphcore.compilers import row_updates
from graphcore.compilers.fusion import filter_groups
from graphcore.compilers.kernels import contraction, partials, scatters
from graphcore.compilers.schedule import hoisting, layouts
from graphcore.ir import dtypes
from graphcore.program.staged import Staged
from graphcore.runtime import fingerprints, module_cache
from tests import verifying
from tests.fuzz import awkward, guards, hits, looping, mirror
from tests.fuzz.case import array, is_float, names_in
from tests.fuzz.finite_differences import slope
from tests.fuzz.jitter import Jitter
from tests.fuzz.tolerance import Spread

SMALL_BLOCKS = {
    chunking: {"MIN_SHARED_PROGRAM": 0, "MIN_CHUNK": 1, "MAX_SLICE": 5000},
    sharing: {
        "BLOCKS_PER_CACHE": 512,
        "MAX_BLOCK_COLUMNS": 64,
        "MAX_BLOCK_ROWS": 7,
        "MIN_BLOCK_ROWS": 2,
        "MIN_OWN_ROWS": 6,
        "MIN_EVENED_PRODUCTS": 256,
    },
    gemv: {"MIN_K": 3, "MIN_RUN": 1, "MIN_ELEMENTS": 12},
    matmul: {"MAX_INLINED_K": 6, "MIN_INLINED_RESULTS": 16},
    packing: {"STAGED_ELEMENTS": 64},
    prepacking: {"MIN_ELEMENTS": 4, "MIN_GATHERED_ROWS": 8, "MIN_TILES": {True: 1, False: 4}},
    winograd: {"MIN_CHANNELS": 2, "MAX_BLOCK_TILES": 3},
    words: {"MIN_PAIRED_K": 2, "MIN_PAIRED_SIDE": 2},
    row_updates: {"MIN_ELEMENTS": 1, "MIN_ROWS_PER_LOOK_UP": 0},
    hoisting: {"MIN_ELEMENTS": 4},
    contraction: {"LONG_K": 8},
    filter_groups: {"MIN_FILTERS": 2},
    layouts: {"MIN_CHANNELS": 2},
    partials: {
        "MIN_TERMS": 48,
        "MIN_WORK": 48,
        "MIN_PART": 5,
        "MIN_COLUMN_ELEMENTS": 16,
        "COLUMN_PART": 32,
        "MIN_COLUMN_PART": 3,
    },
    scatters: {"MAX_NARROW_TERMS": 4, "MAX_WIDENED_BINS": 32, "UPDATES_PER_BIN": 1, "MIN_PART": 2},
}
"""Limits that only large tensors would pass."""

tally = Counter()
"""What the cases so far have reached, and what came of the comparisons, by group and name."""


class Mismatch(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Numba:
    """What the checks need to know of the backend under test."""

    small_blocks = SMALL_BLOCKS
    parallel_scans = False
    required = staticmethod(hits.required)

    def __init__(self):
        self._guards = guards.Guards()
        self.session = self._guards.installed

    def hits(self, program, calls):
        """What a program reached in these calls."""
        return {*hits.of_program(program, calls), *hits.of_prepared_weights(program)}

    def ways(self, program):
        """Each way to run a program, by name."""
        return {"numba": partial(self._guards.call, guards.ENDS, program)}

    def repeats(self, program):
        """Each way that has to give the bits of the last of `ways`, by name."""
        return {
            "numba with other poison": partial(self._guards.call, guards.STARTS, program),
            "numba in its arena": partial(self._guards.call, guards.PLANNED, program),
        }


def subject(backend):
    return Numba() if backend == "numba" else import_module("tests.cuda.fuzzing").Cuda()


def _tune_at_random(program, case):
    """A search would choose by the clock, and so differently each time."""
    native, random = program._executable, Random(case.seed)
    native = native.parts[0] if isinstance(native, Staged) else native
    choices = {
        code.text: codes.Choice(
            random.choice(tilings(code.generator) or [None]),
            random.choice(tuning.SPLITS),
            code.numbers(case.calls[0]),
        )
        for code in native.main.codes
    }
    native.main = native.main.with_choices(choices)


def check(case):
    verifying.install()
    backend = subject(case.backend)
    with backend.session(), contextlib.ExitStack() as patches:
        for module, constants in backend.small_blocks.items() if case.small_blocks else ():
            patches.enter_context(mock.patch.multiple(module, **constants))
        # Even the smallest is cached, and apart from any that was compiled under other limits.
        own = uuid.uuid4().bytes
        patches.enter_context(mock.patch.object(module_cache, "MIN_NODES", 0))
        patches.enter_context(mock.patch.object(fingerprints, "of_passes", return_value=own))
        _Trial(case, backend).run()


class _Trial:
    def __init__(self, case, backend):
        self._case, self._backend, self._scope = case, backend, case.build()
        self._random = Random(case.seed)
        self._reference = self._compile("numpy")
        self._trace = self._compile("numpy", every_line=True)
        declared = (name for name, line in case.lines.items() if line.startswith("g.state"))
        variables = [*map(self._scope.get, declared), *self._trace.updates]
        self._variables = {variable.name: variable for variable in variables}

    def _compile(self, backend, every_line=False, passes=(), threads=1):
        case, scope = self._case, self._scope
        outputs = [scope[name] for name in (case.lines if every_line else case.outputs)]
        updates = {scope[old]: scope[new] for old, new in case.updates.items()}
        return scope["g"].compile(
            outputs, updates=updates, backend=backend, passes=passes, threads=threads
        )

    def run(self):
        case = self._case
        passes = None if case.optimised else []
        with hits.while_compiling() as found:
            tested = {"optimised numpy": self._compile("numpy", passes=None)}
            native = self._compile(case.backend, passes=passes, threads=case.threads)
        if case.tuned and case.backend == "numba":
            _tune_at_random(native, case)
        # What is put back together has another formula, so its exact ops are exact no more.
        self._recovered = any(group == "recovered" for group, _ in found)
        tested |= self._backend.ways(native)
        repeats = self._backend.repeats(native)
        if case.backend == "numba":
            again = self._compile(case.backend, passes=passes, threads=case.threads)
            if case.tuned:
                _tune_at_random(again, case)
            repeats["numba from the cache"] = self._backend.ways(again)["numba"]
        self._state = self._read_state()
        for call, sizes in enumerate(case.calls):
            self._feeds, self._where = case.feeds(self._scope, call), f"call {call}, {sizes}"
            try:
                expected = self._results(self._reference)
            except IndexError:
                for kind, program in (tested | repeats).items():
                    self._check_raises(kind, program)
                if "p" in sizes:  # Its variable has not grown to the next call's length.
                    break
                continue
            if values := self._every_line():
                found.update(hits.of_values(case.lines, values))
                self._check_lines(values, sizes)
                self._check_gradients(values)
            spread = self._spread(expected, every_line=False)
            labels = [*case.outputs, *(f"the variable {name}" for name in self._variables)]
            for kind, program in tested.items():
                results = self._results(program, awkwardly=True)
                after = self._read_state()
                for at, (label, got) in enumerate(zip(labels, results, strict=True)):
                    if complaint := spread.complaint(at, [got], tally):
                        raise Mismatch(kind, f"{label}, in {self._where}: {complaint}")
            for kind, program in repeats.items():
                if _bits(self._results(program, awkwardly=True)) != _bits(results):
                    raise Mismatch(kind, f"other bits than the first time, in {self._where}")
            self._state = after
        is_staged = isinstance(native._executable, Staged)  # Its sizes are not those of the calls.
        reached = (
            hits.of_module(native.module, case.calls)
            if is_staged
            else self._backend.hits(native, case.calls)
        )
        tally.update(found | reached)

    def _every_line(self):
        """None if a line raises that is only the pattern of a body, and so is in no output."""
        lines = self._case.lines
        try:
            return dict(zip(lines, self._results(self._trace), strict=False))
        except IndexError:
            if not any(line.startswith("looped") for line in lines.values()):
                raise
            tally["comparisons", "calls whose lines go unchecked"] += 1
            return None

    def _read_state(self):
        return {name: variable.get() for name, variable in self._variables.items()}

    def _results(self, program, awkwardly=False, **changed):
        """The outputs, then the variables, of the current call."""

        def given(value):
            return awkward.laid_out(value, self._random.getrandbits(16)) if awkwardly else value

        for name, variable in self._variables.items():
            variable.set(given(self._state[name]))
        feeds = self._feeds | changed
        copies = {k: v if isinstance(v, int) else given(v) for k, v in feeds.items()}
        before = _bits(copies.values())
        outputs = program(copies)
        if _bits(copies.values()) != before:
            raise Mismatch("inputs", f"an input was overwritten, in {self._where}")
        return [*outputs, *self._read_state().values()]

    def _spread(self, expected, every_line):
        jitter = Jitter(every_line or self._recovered, self._backend.parallel_scans)
        program = cache(lambda: self._compile(jitter, every_line, passes=None))
        return Spread(expected, lambda: self._results(program()), signed_zeros=not every_line)

    def _check_raises(self, kind, program):
        try:
            self._results(program)
        except IndexError:
            if _bits(self._read_state().values()) != _bits(self._state.values()):
                raise Mismatch(kind, f"a variable changed as {self._where} raised") from None
            tally["comparisons", "calls that raise"] += 1
        else:
            raise Mismatch(kind, f"no IndexError in {self._where}")

    def _check_lines(self, values, sizes):
        spread = self._spread(list(values.values()), every_line=True)
        for at, (name, line) in enumerate(self._case.lines.items()):
            if line.startswith("looped"):
                if complaint := spread.complaint(at, [self._unrolled(line, sizes)], tally):
                    raise Mismatch("unrolled", f"{name}, in {self._where}: {complaint}")
                tally["comparisons", line.partition("(")[0]] += 1
            elif not line.startswith(mirror.UNMIRRORED) and name != "loss":
                # In float64, and in the tensor's own width too, where NumPy itself may overflow.
                mirrored = (
                    _mirrored(line, values, sizes, values[name].dtype, wide)
                    for wide in (True, False)
                )
                if complaint := spread.complaint(at, mirrored, tally):
                    raise Mismatch("NumPy itself", f"{name}, in {self._where}: {complaint}")

    def _unrolled(self, line, sizes):
        twin = eval(line, self._scope | {"looped": looping.Unrolled(sizes)})
        outputs = [twin, *map(self._scope.get, self._case.lines)]
        return self._results(self._scope["g"].compile(outputs, backend="numpy", passes=()))[0]

    def _check_gradients(self, values):
        case = self._case
        if "loss" not in case.outputs:
            return
        floats = [x for x in values.values() if is_float(x)]
        largest = np.max([abs(x).max(initial=1) for x in floats if not np.isnan(x).any()])
        for name, gradient in case.gradients.items():
            x = self._feeds[name]
            direction = np.random.default_rng(case.seed).normal(size=x.shape)

            def loss(step, name=name, x=x, direction=direction):
                results = self._results(self._reference, **{name: x + step * direction})
                return float(results[case.outputs.index("loss")])

            terms = values[gradient] * direction
            found = slope(loss, largest)
            outcome = "gradients that agree" if found else "gradients at a kink or a pole"
            tally["comparisons", outcome] += 1
            if (
                found
                and not abs(terms.sum() - found.value) <= found.error + 1e-7 * abs(terms).sum()
            ):
                detail = f"{gradient}, in {self._where}: a slope of {terms.sum()}, not {found}"
                raise Mismatch("finite differences", detail)


def _mirrored(line, values, sizes, dtype, wide):
    scope = mirror.NAMES | sizes | {"array": array}
    for name in names_in(line):
        x = values[name]
        if is_float(x):
            x = x.astype(float if wide else dtypes.compute_dtype(x.dtype))
        scope[name] = x.view(mirror.Array) if f"{name}.at[" in line else x
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = np.asarray(eval(line, scope))
        return result.astype(dtype) if is_float(result) and dtypes.is_float(dtype) else result


def _bits(arrays):
    return [np.asarray(x).tobytes() for x in arrays]
