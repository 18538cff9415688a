"""Moves that rearrange elements: views, joins, gathers and scatters."""

import math


def _slice(b, size):
    if b.dims and b.chance(0.25):
        dim = b.choice(b.dims)
        start, length = b.choice([(0, dim), (dim // 2, dim % 3), (dim % 2, 1), (1, dim // 2)])
        if b.least(size - start - length) >= 0:
            return f"{b.text(start)}:{b.text(start + length)}"
    reach = min(b.most(size), b.choice([2, 4, 40]))
    start = b.choice(["", "", b.between(0, reach // 2), b.between(-reach - 1, reach + 1)])
    stop = b.choice(["", "", -1, b.between(-reach - 1, reach + 1)])
    step = b.choice([1, 1, 1, 2, 3, -1, -1, -2])
    return (
        f"{start}:{stop}"
        if step == 1
        else f"{stop}:{start}:{step}"
        if step < 0
        else f"{start}:{stop}:{step}"
    )


def basic_index(b, x):
    items = []
    for size in x.shape:
        items += ["None"] * b.chance(0.05)
        if b.least(size) and b.chance(0.12):
            items.append(str(b.between(-b.least(size), b.least(size) - 1)))
        else:
            items.append(_slice(b, size) if b.chance(0.6) else ":")
    return ", ".join(items) or "..."


def positions(b, shape, size, signed=True):
    """Indices into an axis of `size`, with repeats. They are fed, or computed from anything."""
    dtype = b.choice(["int64", "int64", "int32", "uint16"])
    raw = b.like(shape, dtype) if b.chance(0.3) else b.input(shape, dtype)
    size = b.text(size)
    if signed and raw.kind == "i" and b.chance(0.4):
        return b.emit(f"{raw} % (2 * {size}) - {size}")
    return b.emit(f"{raw} % {size}")


def advanced_index(b, x):
    axes = {b.axis(x, 1) for _ in range(b.choice([1, 1, 2]))}
    shape = b.choice([(), (b.size(),), (b.size(),), (b.size(), b.between(1, 3))])
    items = [
        positions(b, shape, size) if axis in axes else _slice(b, size) if b.chance(0.2) else ":"
        for axis, size in enumerate(x.shape)
    ]
    return ", ".join(map(str, items))


def slicing(b):
    x = b.pick(least_rank=1)
    b.emit(f"{x}[{basic_index(b, x)}]")


def transpose(b):
    x = b.pick(least_rank=2)
    b.emit(f"gx.transpose({x}, {b.random.sample(range(x.ndim), x.ndim)})")


def reshape(b):
    """Deals the factors of the sizes out again, in order or not."""
    x, factors = b.pick(), []
    for size in x.shape:
        divisors = [d for d in (2, 3, 4, 5, 8, 16) if isinstance(size, int) and size % d == 0]
        part = b.choice(divisors) if divisors and b.chance(0.6) else 1
        factors += b.random.sample([part, size // part], 2) if part > 1 else [size]
    if b.chance(0.3):
        b.random.shuffle(factors)
    cuts = sorted(b.between(0, len(factors)) for _ in range(b.between(0, 3)))
    groups = [factors[i:j] for i, j in zip([0, *cuts], [*cuts, None], strict=True)]
    sizes = (" * ".join(map(b.text, group)) or "1" for group in groups)
    b.emit(f"gx.reshape({x}, [{', '.join(sizes)}])")


def broadcast(b):
    x = b.pick()
    if b.chance(0.5):
        x = b.emit(f"gx.expand_dims({x}, {b.between(0, x.ndim)})")
    shape = [b.size()] * b.chance(0.5) + [b.size() if size == 1 else size for size in x.shape]
    b.emit(f"gx.broadcast_to({x}, {b.text(shape)})")


def rearrange(b):
    x = b.pick(least_rank=1)
    axis = b.axis(x)
    forms = [
        f"gx.flip({x}, {axis})",
        f"gx.roll({x}, {b.choice([*b.dims, 1, -2, 17])}, {axis})",
        f"gx.tile({x}, {[b.between(1, 3) for _ in range(b.between(1, 2))]})",
        f"gx.repeat({x}, {b.between(1, 3)}, {axis})",
    ]
    if x.ndim > 1:
        forms.append(f"gx.{b.choice(['tril', 'triu'])}({x}, {b.between(-2, 2)})")
    b.emit(b.choice(forms))


def windows(b):
    x = b.pick(least_rank=1)
    axis = b.axis(x, 1)
    b.emit(f"gx.sliding_window_view({x}, {b.between(1, min(b.least(x.shape[axis]), 5))}, {axis})")


def pad(b):
    x = b.pick(least_rank=1)
    mode = b.choice(["constant"] * 4 + ["edge", "reflect", "symmetric", "wrap"])
    widths = []
    for size in x.shape:
        limit = b.choice([2, 2, 18]) if mode == "constant" or b.least(size) > 1 else 0
        pair = [b.between(0, limit), b.between(0, limit)] if b.chance(0.6) else [0, 0]
        if mode == "constant" and b.dims and b.chance(0.15):
            pair[b.between(0, 1)] = b.choice(b.dims) % 5
        widths.append(pair)
    filling = f", constant_values={b.scalar(x)}" if mode == "constant" and b.chance(0.4) else ""
    b.emit(f'gx.pad({x}, {b.text(widths)}, "{mode}"{filling})')


def join(b):
    x = b.pick(least_rank=1)
    axis, stacks, parts = b.axis(x), b.chance(0.25), [x]
    for _ in range(b.choice([1, 1, 2, 4])):
        size = x.shape[axis] if stacks or b.chance(0.5) else b.size()
        parts.append(b.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype))
    b.random.shuffle(parts)
    b.emit(f"gx.{'stack' if stacks else 'concatenate'}([{', '.join(map(str, parts))}], {axis})")


def equal_by_constraint(b):
    """Two sizes that only a call can show to be equal."""
    x = b.pick("iuf", 1)
    b.need(not isinstance(size := x.shape[-1], int))
    same = f"{b.text(size)} // 2 + ({b.text(size)} + 1) // 2"
    b.emit(f"{x} + {b.cast(b.emit(f'g.arange({same})'), x.dtype)}")


def gather(b):
    x = b.pick(least_rank=1)
    if b.chance(0.6):
        b.emit(f"{x}[{advanced_index(b, x)}]")
        return
    axis = b.axis(x, 1)
    index = positions(b, (*x.shape[:axis], b.size(), *x.shape[axis + 1 :]), x.shape[axis])
    b.emit(f"gx.take_along_axis({x}, {index}, {axis})")


def one_hot(b):
    classes = max(b.number(), 1)
    b.emit(f'gx.one_hot({positions(b, (b.size(),), classes, False)}, {classes}, "{b.dtype()}")')


def write(b, x=None):
    """`at[]`, with values that are now and then another part of the same tensor."""
    x = x or b.pick(least_rank=1)
    index = advanced_index(b, x) if b.chance(0.5) else basic_index(b, x)
    region = b.emit(f"{x}[{index}]")
    b.need(b.most(math.prod(region.shape)) <= 5000)
    if b.chance(0.3):
        values = b.emit(f"gx.flip({b.emit(f'{x}[{index}]')})")
    else:
        values = b.scalar(x) if b.chance(0.15) else b.partner(region.shape, x.dtype)
    b.unwanted.add(region.name)
    ways = ["set", "set", "set", "max", "min"] + ["add", "add", "add", "mul"] * (x.kind != "b")
    return b.emit(f"{x}.at[{index}].{b.choice(ways)}({values})")


def risky_gather(b):
    """An index that is out of range in some calls."""
    x = b.pick(least_rank=1)
    index = b.input((b.between(1, 3),), "int64")
    b.outputs.append(b.emit(f"{x}[{index} % ({b.text(x.shape[0])} + 1)]").name)


def risky_check(b):
    """A check that fails in some calls, and fuses with what reads it."""
    x = b.pick()
    holds = b.emit(f"checked({b.input(x.shape, 'int32')} < {b.choice([9, 10, 65])})")
    b.outputs.append(b.emit(f"gx.where({holds}, {x}, {b.scalar(x)})").name)


MOVES = {
    slicing: 6,
    transpose: 5,
    reshape: 5,
    broadcast: 3,
    rearrange: 3,
    windows: 1,
    pad: 3,
    join: 3,
    equal_by_constraint: 1,
    gather: 3,
    one_hot: 1,
    write: 4,
}
