"""Writes a case a line at a time. It builds each line too, and so knows every shape and dtype."""

import itertools
import math
from typing import NamedTuple

from graphcore.ir import dims, dtypes
from tests.fuzz.case import DIMS, new_scope

MAX_ELEMENTS = 40_000
"""Keeps the reference quick, as it may have to run some hundreds of times."""

SMALL = 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 7, 8, 9
RAGGED = 13, 15, 16, 17, 23, 31, 32, 33, 47, 48, 49, 63, 64, 65, 70
"""Around the widths of vectors, of unrolled steps and of tiles."""
LONG = 96, 127, 128, 129, 130, 191, 256, 257, 300, 515

DTYPES = {
    "b": ["bool"],
    "i": ["int8", "int16", "int32", "int32", "int64", "int64"],
    "u": ["uint8", "uint16", "uint32", "uint64"],
    "f": ["float32"] * 5 + ["float64", "float16", "bfloat16"],
}


class Unfit(Exception):
    """The move does not suit the tensors that it was dealt."""


class Named(NamedTuple):
    """A tensor that formats as its name."""

    name: str
    shape: tuple
    dtype: str
    kind: str

    def __str__(self):
        return self.name

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def fixed(self):
        return all(isinstance(size, int) for size in self.shape)


class Builder:
    def __init__(self, random, smooth):
        self.random, self.smooth = random, smooth
        self.choice, self.between = random.choice, random.randint
        self.scope = new_scope()
        self.lines, self.updates, self.outputs = {}, {}, []
        self.tensors, self.variables = [], []
        self.next_name, self._numbers = "t0", itertools.count(1)
        self.unwanted = set()
        """Lines that were only written to learn a shape."""
        self.irreplaceable = set()
        """Lines whose values keep a later op from failing, so no loop may feed others in."""
        self._spelling = {self.scope[name]: name for name in DIMS}
        self._favourite = self.choice(DTYPES["f"])
        self._sizes = [self.number(), self.number(), self.choice(SMALL[1:])]
        self.calls = [{} for _ in range(self.between(1, 3))]
        self.dims = []
        if self.chance(0.45):
            self.dims = [self.scope[name] for name in DIMS[: self.between(1, 2)]]
            self.calls = [{} for _ in range(4)]
            for dim in self.dims:
                sizes = [self.choice([0, 0, 2, 3]), 1, self.number(), self.choice(RAGGED)]
                for call, size in zip(self.calls, random.sample(sizes, 4), strict=True):
                    call[dim.name] = size
            self.declare(*self.dims)
        self.may_raise = self.chance(0.1) and not smooth

    def declare(self, *named):
        """An output that uses these dims, so that every call may name them."""
        self.outputs.append(self.emit(f"g.constant({self.text(sum(named))})").name)
        self.tensors.pop()

    def chance(self, probability):
        return self.random.random() < probability

    def need(self, condition):
        if not condition:
            raise Unfit

    def at(self, size, call):
        return dims.evaluate(size, call)

    def least(self, size):
        return min(dims.evaluate(size, call) for call in self.calls)

    def most(self, size):
        return max(dims.evaluate(size, call) for call in self.calls)

    def text(self, sizes):
        """A size or a shape, as Python."""
        if isinstance(sizes, tuple | list):
            return f"({', '.join(map(self.text, sizes))}{',' * (len(sizes) == 1)})"
        return self._spelling.get(sizes) or (str(sizes) if isinstance(sizes, int) else f"({sizes})")

    def emit(self, expression):
        name, self.next_name = self.next_name, f"t{next(self._numbers)}"
        self.lines[name] = expression
        tensor = eval(expression, self.scope)
        if self.most(math.prod(tensor.shape)) > MAX_ELEMENTS or tensor.ndim > 6:
            del self.lines[name]
            raise Unfit
        self.scope[name] = tensor
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                self._spelling.setdefault(size, f"{name}.shape[{axis}]")
        self.tensors.append(Named(name, tensor.shape, tensor.dtype.name, dtypes.kind(tensor.dtype)))
        return self.tensors[-1]

    def number(self):
        return self.choice(self.random.choices([SMALL, RAGGED, LONG], [6, 3, 1])[0])

    def size(self):
        """Sizes recur within a case, so that its tensors fit together."""
        if self.dims and self.chance(0.45):
            return self.choice(self.dims)
        return self.choice(self._sizes) if self.chance(0.7) else self.number()

    def shape(self, least_rank=0):
        rank = max(self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]), least_rank)
        shape = [self.size() for _ in range(rank)]
        while self.most(math.prod(shape)) > MAX_ELEMENTS // 4:
            shape[self.random.randrange(rank)] = self.between(1, 4)
        return tuple(shape)

    def dtype(self, kinds="biuf"):
        kind = "f" if "f" in kinds and self.chance(0.6) else self.choice(kinds)
        if kind == "f" and self.smooth:
            return "float64"
        return self._favourite if kind == "f" and self.chance(0.8) else self.choice(DTYPES[kind])

    def scalar(self, x):
        """A number that the dtype of `x` holds exactly, or now and then a dim."""
        if x.kind == "b":
            return self.choice(["True", "False"])
        if self.dims and self.chance(0.1):
            return f"({self.choice(self.dims)} % 7)"
        numbers = ["0", "1", "2", "3", "4", "7"] + ["(-1)", "(-3)"] * (x.kind != "u")
        if x.kind == "f":
            numbers += ["0.5", "0.75", "(-0.0)", "(-2.5)"]
            numbers += ["inf", "(-inf)", "nan"] * (not self.smooth and self.chance(0.4))
        return self.choice(numbers)

    def data(self, shape, dtype):
        smooth = ", smooth=True" * self.smooth
        return f'array({self.text(shape)}, "{dtype}", {self.between(0, 999)}{smooth})'

    def input(self, shape, dtype):
        return self.emit(f'g.input("{self.next_name}", {self.text(shape)}, "{dtype}")')

    def variable(self, shape, dtype):
        self.variables.append(self.emit(f'g.state("{self.next_name}", {self.data(shape, dtype)})'))
        return self.variables[-1]

    def leaf(self, shape, dtype):
        fixed = all(isinstance(size, int) for size in shape)
        kind = self.random.choices(["input", "variable", "constant", "draw"], [14, 3, 2, 1])[0]
        if kind == "variable" and fixed:
            return self.variable(shape, dtype)
        if kind == "constant" and fixed:
            return self.emit(f"g.constant({self.data(shape, dtype)})")
        if kind == "draw" and "float" in dtype:
            return self.emit(
                f'g.{self.choice(["uniform", "normal"])}({self.text(shape)}, "{dtype}")'
            )
        if kind == "draw" and dtype == "bool":
            return self.emit(f"g.bernoulli(0.5, {self.text(shape)})")
        if kind == "draw" and dtype == "int64" and len(shape) == 1:
            return self.emit(f"g.permutation({self.text(shape[0])})")
        if kind == "draw":
            return self.emit(f'g.randint(0, 9, {self.text(shape)}, "{dtype}")')
        return self.input(shape, dtype)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.emit(f'gx.astype({x}, "{dtype}")')

    def pick(self, kinds="biuf", least_rank=0):
        """Mostly the latest tensor, which makes chains; else an earlier one, which is shared."""
        fitting = [x for x in self.tensors if x.ndim >= least_rank]
        if not fitting or self.chance(0.04):
            return self.leaf(self.shape(least_rank), self.dtype(kinds))
        x = fitting[-1] if self.chance(0.7) else self.choice(fitting)
        return x if x.kind in kinds else self.cast(x, self.dtype(kinds))

    def like(self, shape, dtype):
        """A tensor of this shape and dtype: an old one, a new one, or a view of a new one."""
        shape = tuple(shape)
        known = [x for x in self.tensors if x.shape == shape]
        if known and self.chance(0.6):
            return self.cast(self.choice(known), dtype)
        if len(shape) > 1 and self.chance(0.2):
            return self.emit(f"{self.leaf(shape[::-1], dtype)}.T")
        return self.leaf(shape, dtype)

    def partner(self, shape, dtype):
        """A tensor that broadcasts to `shape`."""
        if self.chance(0.4):
            shape = [1 if self.chance(0.4) else n for n in shape[self.between(0, len(shape)) :]]
        return self.like(shape, dtype)

    def axis(self, x, least=0):
        """An axis that is at least this long in every call."""
        axes = [axis for axis, size in enumerate(x.shape) if self.least(size) >= least]
        self.need(axes)
        return axes[-1] if self.chance(0.3) else self.choice(axes)
