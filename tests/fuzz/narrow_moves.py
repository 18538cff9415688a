"""Moves that multiply narrow numbers: bytes, bfloat16s, and small integers in scaled blocks."""

from tests.fuzz.builder import RAGGED
from tests.fuzz.reduction_moves import finished


def _matrix(b, shape, dtype):
    """Frozen or not, and lying either way."""
    make = b.choice([b.variable, b.like])
    return make(shape, dtype) if b.chance(0.5) else b.emit(f"{make(shape[::-1], dtype)}.T")


def _byte(b):
    return b.choice(["int8", "uint8"])


def byte_product(b):
    depth = b.choice([*RAGGED, 4, 8, 128])
    x = b.like((b.choice([1, b.size(), *b.dims]), depth), _byte(b))
    w = _matrix(b, (depth, b.choice([*RAGGED, 130])), _byte(b))
    b.emit(f"{b.cast(x, 'int32')} @ {b.cast(w, 'int32')}")


def byte_convolutions(b):
    x = b.like((b.choice([1, 2, *b.dims]), b.between(1, 5), b.between(3, 6), 7), _byte(b))
    for _ in range(2):
        taps, padding = b.between(1, 3), b.between(1, 2)
        w = b.variable((b.choice([4, 13, 16]), x.shape[1], taps, taps), _byte(b))
        settings = f"stride=(1, 1), padding={padding, padding}, dilation=(1, 1), groups=1"
        y = b.emit(f"nn.conv2d({b.cast(x, 'int32')}, {b.cast(w, 'int32')}, {settings})")
        x = b.cast(y, _byte(b))
    b.emit(f"gx.max({x}, axis=1)")


def bfloat16_product(b):
    b.need(not b.smooth)
    depth = b.choice([*RAGGED, *b.dims])
    shapes = (b.choice([*RAGGED, *b.dims]), depth), (depth, b.choice(RAGGED))
    x, w = (b.like(shape, "bfloat16") for shape in shapes)
    if b.chance(0.5):
        x, w = b.cast(x, "float32"), b.cast(w, "float32")
    finished(b, b.emit(f"{x} @ {w}"))


def block_product(b):
    b.need(not b.smooth)
    bits, size = b.choice([2, 4, 4, 8, 8]), b.choice([4, 16, 16, 32, 64, 6])
    rows, columns, blocks = b.choice([1, 2, b.size(), *b.dims]), b.choice(RAGGED), b.between(1, 7)
    x = b.like((rows, blocks, size * 8 // bits), b.choice(["uint8"] * 3 + ["float32"]))
    w = b.variable((columns, blocks, size), "int8" if bits == 8 else "uint8")
    x_scales, w_scales = (
        b.emit(f"{b.emit(f'gx.tanh({b.like((count, blocks), dtype)})')} + 2")
        for count, dtype in [(rows, "float32"), (columns, b.choice(["float32", "bfloat16"]))]
    )
    zeros = [] if bits == 8 else [b.like((columns, blocks), "uint8")]
    operands = ", ".join(map(str, [x, x_scales, w, w_scales, *zeros]))
    finished(b, b.emit(f"in_blocks({operands}, bits={bits})"))


def decoding(b):
    """Attention from one position, whose heads may share their keys."""
    heads, size, keys = b.choice([1, 3, 7]), b.choice([3, 16, 40]), b.choice([*RAGGED, *b.dims])
    dtype = "float64" if b.smooth else "float32"
    q = b.like((2 * heads, b.choice([1, 1, *b.dims]), size), dtype)
    k, v = (b.like((2, keys, last), dtype) for last in (size, b.choice([5, 32, 70])))
    mask = b.like((keys,), "bool") if b.chance(0.4) else None
    b.emit(f"nn.attention({q}, {k}, {v}, {mask}, {b.chance(0.5)})")


MOVES = {byte_product: 2, byte_convolutions: 1, bfloat16_product: 1, block_product: 3, decoding: 1}
