"""Moves that combine elements: reductions, scans, sorts, contractions and the layers of `nn`."""

from tests.fuzz.builder import RAGGED
from tests.fuzz.elementwise_moves import arithmetic, function, near_zero
from tests.fuzz.movement_moves import positions

DEEP = 1025, 1100, 2070
"""Depths that a product has to cut into blocks."""


def _reduced(b, x, keepdims):
    names = ["sum", "sum", "sum", "max", "min", "prod", "any", "all", "argmax", "argmin"]
    if x.kind == "f":
        names += ["mean", "mean", "var", "logsumexp"] + ["std", "norm"] * (not b.smooth)
    name = b.choice(names)
    may_be_empty = name[-3:] not in ("max", "min") and not (b.smooth and name != "sum")
    axes = sorted({b.axis(x, 0 if may_be_empty else 1) for _ in range(b.choice([1, 1, 2, 3]))})
    axis = axes[0] if name.startswith("arg") or len(axes) == 1 else tuple(axes)
    x = near_zero(b, x) if name == "prod" and x.kind == "f" else x
    return b.emit(f"gx.{name}({x}, axis={axis}{', keepdims=True' * keepdims})")


def reduction(b):
    _reduced(b, b.pick(least_rank=1), b.chance(0.3))


def rowwise(b):
    """A reduction whose result goes back over its rows, as in a hand-written norm."""
    x = b.pick("iuf", 1)
    axis = b.axis(x)
    for _ in range(b.between(1, 3)):
        name = b.choice(["sum", "max", "min"]) if b.least(x.shape[axis]) else "sum"
        total = b.emit(f"gx.{name}({x}, axis={axis}, keepdims=True)")
        total = b.cast(_reduced(b, x, True) if b.chance(0.2) else total, x.dtype)
        x = b.emit(f"{x} {b.choice('-+*')} {total}")
        if x.kind == "f" and b.chance(0.6):
            x = b.cast(function(b, x), x.dtype)


def normalisation(b):
    x = b.pick("f", 1)
    if b.chance(0.65):
        b.emit(f"nn.{b.choice(['softmax', 'log_softmax'])}({x}, {b.axis(x, 1)})")
    elif x.ndim == 2 and b.least(x.shape[1]) and b.chance(0.6):
        labels = positions(b, x.shape[:1], x.shape[1], False)
        b.emit(f'nn.cross_entropy({x}, {labels}, reduction="none")')
    else:
        b.need(b.least(x.shape[-1]))
        b.emit(f"nn.layer_norm({x})")


def scan(b):
    x = b.pick(least_rank=1)
    name = b.choice(["cumsum", "cumsum", "cumprod", "cummax", "cummin"])
    x = near_zero(b, x) if name == "cumprod" and x.kind == "f" else x
    b.emit(f"gx.{name}({x}, {b.axis(x)})")


def sort(b):
    x = b.pick(least_rank=1)
    axis, descending = b.axis(x), b.chance(0.4)
    if b.chance(0.25):
        count = b.between(0, b.least(x.shape[axis]))
        b.emit(f"gx.top_k({x}, {count}, {axis}, {descending})[{b.between(0, 1)}]")
    else:
        b.emit(f"gx.{b.choice(['sort', 'argsort'])}({x}, {axis}, {descending})")


def search(b):
    x = b.pick("iuf")
    table = b.emit(f"gx.sort({b.like((b.size(),), x.dtype)}, 0, False)")
    b.emit(f'gx.searchsorted({table}, {x}, "{b.choice(["left", "right"])}")')


def _produced(b, shape, dtype):
    x = b.like(shape, dtype)
    return b.cast(arithmetic(b, x), dtype) if b.chance(0.25) else x


def finished(b, y):
    if b.chance(0.5):
        y = arithmetic(b, y)
    if y.kind == "f" and b.chance(0.3):
        function(b, y)


def matmul(b):
    dtype = b.dtype("f" if b.chance(0.9) else "iu")
    if b.chance(0.5):
        x = b.pick("iuf", 1)
    elif b.chance(0.25):
        x = b.like((b.between(2, 15), b.choice(DEEP)), dtype)
    else:
        x = _produced(b, (b.choice([b.size(), b.choice(RAGGED)]), b.size()), dtype)
    columns = (
        b.choice([b.size(), b.choice(RAGGED)]) if x.shape[-1] not in DEEP else b.between(2, 19)
    )
    batch = x.shape[:-2] if b.chance(0.5) else ()
    shape = (*batch, x.shape[-1], columns) if b.chance(0.9) else x.shape[-1:]
    y = b.emit(f"{x} @ {_produced(b, shape, x.dtype)}")
    finished(b, b.emit(f"{y}.T") if b.chance(0.15) else y)


def einsum(b):
    x = b.pick("iuf", 1)
    sizes = dict(zip("abcdef", x.shape, strict=False))
    left = list(sizes)
    sizes |= {label: b.size() for label in "xy"[: b.between(0, 2)]}
    right = [label for label in sizes if label not in left or b.chance(0.6)]
    # A label that one side sums alone would be rounded first, which NumPy does not do.
    out = [label for label in sizes if not (label in left and label in right) or b.chance(0.3)]
    for labels in right, out:
        b.random.shuffle(labels)
    y = _produced(b, [sizes[label] for label in right], x.dtype)
    finished(b, b.emit(f'gx.einsum("{"".join(left)},{"".join(right)}->{"".join(out)}", {x}, {y})'))


def _image(b):
    """A tensor of a batch, a fixed number of channels, and from 1 to 3 axes of space."""
    x = b.tensors[-1] if b.tensors else None
    fits = x and x.kind == "f" and 3 <= x.ndim <= 5 and x.shape[1] in range(1, 20)
    if fits and all(map(b.least, x.shape[2:])):
        return x
    rank = b.choice([1, 2, 2, 2, 3])
    space = [b.between(2, 20 if rank < 3 else 5) for _ in range(rank)]
    if b.dims and b.chance(0.4):
        space[b.between(0, rank - 1)] = b.choice(b.dims) + 3
    batch = b.choice([1, 2, 3, *b.dims])
    return _produced(b, (batch, b.choice([1, 2, 3, 4, 6, 17]), *space), b.dtype("f"))


def convolution(b):
    x = _image(b)
    rank, channels = x.ndim - 2, x.shape[1]
    groups = b.choice([1, 1, *(d for d in (2, 3, channels) if channels % d == 0)])
    taps, stride, dilation = (
        tuple(b.choice(options) for _ in range(rank))
        for options in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    padding = tuple(b.between(0, 2) for _ in range(rank))
    each = b.choice([1, 2, 3, 7, 18])
    settings = f"stride={stride}, padding={padding}, dilation={dilation}, groups={groups}"
    axes = list(zip(map(b.least, x.shape[2:]), taps, stride, padding, dilation, strict=True))
    if b.chance(0.75):
        b.need(all(n + 2 * p > d * (k - 1) for n, k, _, p, d in axes))
        name, shape = "conv", (each * groups, channels // groups, *taps)
    else:
        b.need(all((n - 1) * s + d * (k - 1) >= 2 * p for n, k, s, p, d in axes))
        name, shape = "conv_transpose", (channels, min(each, 7), *taps)
    finished(b, b.emit(f"nn.{name}{rank}d({x}, {_produced(b, shape, x.dtype)}, {settings})"))


def pooling(b):
    x = _image(b)
    kind, rank = b.choice(["max", "avg"]), x.ndim - 2
    if b.chance(0.25):
        b.emit(f"nn.adaptive_{kind}_pool{rank}d({x}, {b.between(1, 4)})")
    else:
        taps = b.between(1, min(3, *map(b.least, x.shape[2:])))
        b.emit(f"nn.{kind}_pool{rank}d({x}, {taps}, {b.between(1, 3)}, {b.between(0, taps // 2)})")


def attention(b):
    q = b.pick("f", 2)
    *batch, queries, size = q.shape
    keys = b.choice([b.size(), b.choice(RAGGED)])
    if batch and batch[-1] in (2, 4, 6) and b.chance(0.5):
        batch[-1] //= 2
    b.need(isinstance(size, int) and size)
    k, v = (b.like((*batch, keys, last), q.dtype) for last in (size, b.size()))
    mask = b.like((queries, keys), b.choice(["bool", q.dtype])) if b.chance(0.4) else None
    if not b.smooth and b.chance(0.3):  # Padding, which holds anything.
        mask = b.like((keys,), "bool")
        junk = (b.choice(["nan", "inf", "-inf"]) for _ in range(2))
        k, v = (b.emit(f"gx.where({mask}[:, None], {x}, {next(junk)})") for x in (k, v))
    b.emit(f"nn.attention({q}, {k}, {v}, {mask}, {b.chance(0.4)})")


MOVES = {
    reduction: 8,
    rowwise: 4,
    normalisation: 3,
    scan: 3,
    sort: 2,
    search: 1,
    matmul: 4,
    einsum: 2,
    convolution: 2,
    pooling: 1,
    attention: 2,
}
