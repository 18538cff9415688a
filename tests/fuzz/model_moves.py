"""Moves in the shapes that published models have, for which the compiler has paths of its own."""

import math

from tests.fuzz.builder import RAGGED
from tests.fuzz.reduction_moves import finished


def _weight(b, shape, dtype):
    """Mostly frozen, unless a later move updates it."""
    kind = b.choice(["variable", "variable", "constant", "any"])
    if kind == "constant":
        return b.emit(f"g.constant({b.data(shape, dtype)})")
    w = b.variable(shape, dtype) if kind == "variable" else b.like(shape, dtype)
    if b.chance(0.25):  # As when a norm is folded into it.
        return b.emit(f"{w} * {b.variable((shape[0], *[1] * (len(shape) - 1)), dtype)}")
    return w


def linear(b):
    """A weight that lies along the depth is streamed, and one that lies across it is packed."""
    x = b.pick("f", 1)
    if b.chance(0.6) or not isinstance(x.shape[-1], int) or not x.shape[-1]:
        rows = b.choice([1, b.size(), *b.dims * 3])
        x = b.like((rows, b.choice([*RAGGED, 128, 257])), x.dtype)
    shape = b.choice([*RAGGED, 130]), x.shape[-1]
    if b.chance(0.6):
        finished(b, b.emit(f"{x} @ {_weight(b, shape, x.dtype)}.T"))
    else:
        finished(b, b.emit(f"{x} @ {_weight(b, shape[::-1], x.dtype)}"))


def _settings(stride, padding, groups=1):
    return f"stride={stride, stride}, padding={padding}, dilation=(1, 1), groups={groups}"


def _convolved(b, x, shape, padding):
    settings = _settings(1, (padding, padding))
    w = _weight(b, shape, x.dtype)
    if shape[-1] > 1 and b.chance(0.4):  # A mask over the taps, and perhaps the channels too.
        w = b.emit(f"{w} * g.constant({b.data(shape[b.between(0, 2) :], 'bool')})")
    return b.emit(f"nn.conv2d({x}, {w}, {settings})")


def convolutions(b):
    """The first puts its channels last, so that the second, of 3x3, may be Winograd's."""
    dtype = b.dtype("f") if b.smooth or b.chance(0.2) else "float32"
    space = [b.between(3, 9), b.between(3, 9)]
    if b.dims and b.chance(0.4):
        space[b.between(0, 1)] = b.choice(b.dims) + 3
    first, second = (b.choice([5, 17, 24, 25, 27, 33]) for _ in range(2))
    x = b.like((b.choice([1, 2, *b.dims]), 2, *space), dtype)
    x = _convolved(b, x, (first, 2, 1, 1), 0)
    x = b.emit(f"nn.relu({x})") if b.chance(0.4) else x
    finished(b, _convolved(b, x, (second, first, 3, 3), b.choice([0, 1, 1, 2])))
    if b.chance(0.3):  # As an output, this is stored just as the convolution leaves it.
        b.emit(f"gx.transpose({(y := b.tensors[-1])}, (0, 2, 3, 1))")
        b.emit(f"gx.sum({y}, axis={b.between(1, 3)})")
    elif b.chance(0.8):  # An output is row-major, so something has to read the result.
        b.emit(f"gx.{b.choice(['sum', 'max'])}({b.tensors[-1]}, axis={b.between(1, 3)})")


def image_block(b):
    """Layers between two convolutions, through which the channels stay last."""
    dtype = b.dtype("f") if b.smooth or b.chance(0.2) else "float32"
    space = [b.between(3, 6), b.between(3, 12)]
    if b.dims and b.chance(0.4):
        space[b.between(0, 1)] = b.choice(b.dims) + 3
    image = b.like((b.choice([1, 2, 3, *b.dims]), 2, *space), dtype)
    x = _convolved(b, image, (b.choice([4, 6, 12, 17, 24, 33]), 2, 1, 1), 0)
    for _ in range(b.between(1, 3)):
        x = b.choice([_grouped, _grouped, _batch_normed, _joined, _upsampled])(b, x)
        x = b.emit(f"nn.relu({x})") if b.chance(0.3) else x
    padding = b.between(0, 1)
    finished(b, _convolved(b, x, (b.choice([3, 13]), x.shape[1], 1, 1 + padding), padding))


def _grouped(b, x):
    channels, taps = x.shape[1], (b.choice([1, 2, 3, 3]), b.choice([2, 3, 3, 5]))
    groups = b.choice([channels] * 2 + [n for n in (2, 3) if channels % n == 0])
    w = _weight(b, (channels, channels // groups, *taps), x.dtype)
    settings = _settings(b.choice([1, 1, 2]), (taps[0] // 2, taps[1] // 2), groups)
    return b.emit(f"nn.conv2d({x}, {w}, {settings})")


def _batch_normed(b, x):
    def summed(y):
        return b.emit(f"gx.sum({y}, axis=(0, 2, 3), keepdims=True)")

    centred = b.emit(f"{x} - {summed(x)}")
    return b.emit(f"{centred} * {summed(b.emit(f'{centred} * {centred}'))}")


def _joined(b, x):
    other = _convolved(b, x, (b.choice([3, 12, 17]), x.shape[1], 1, 1), 0)
    return b.emit(f"gx.concatenate([{x}, {other}], 1)")


def _upsampled(b, x):
    w = _weight(b, (x.shape[1], b.choice([3, 12, 17]), 2, b.between(2, 3)), x.dtype)
    return b.emit(f"nn.conv_transpose2d({x}, {w}, {_settings(2, (0, 0))})")


def _full_width(dtype):
    """Halves round at every piece, so they are never put back together."""
    return "float64" if dtype == "float64" else "float32"


def _softmax(b, x, axis):
    weights = b.emit(f"gx.exp({x} - gx.max({x}, axis={axis}, keepdims=True))")
    return b.emit(f"{weights} / gx.sum({weights}, axis={axis}, keepdims=True)")


def written_out(b):
    """A softmax, a layer norm or a GELU in pieces, as an exporter leaves it."""
    x = b.pick("f", 1)
    x = b.cast(x, _full_width(x.dtype))
    kind, axis = b.choice(["softmax", "layer norm", "gelu", "tanh gelu"]), b.axis(x, 1)
    if kind == "softmax":
        _softmax(b, x, axis)
    elif kind == "layer norm":
        centred = b.emit(f"{x} - gx.mean({x}, axis={axis}, keepdims=True)")
        variance = b.emit(f"gx.mean({centred} * {centred}, axis={axis}, keepdims=True)")
        b.emit(f"{centred} / gx.sqrt({variance} + 0.5)")
    else:
        curve = f"gx.erf({x} / {math.sqrt(2)})"
        if kind == "tanh gelu":
            curve = f"gx.tanh({math.sqrt(2 / math.pi)} * ({x} + 0.044715 * {x} * {x} * {x}))"
        b.emit(f"0.5 * {x} * (1 + {b.emit(curve)})")


def written_out_attention(b):
    """Its operands are bounded, so that tiles change nothing but the rounding."""
    dtype, size, keys = _full_width(b.dtype("f")), b.between(1, 17), b.choice(RAGGED)
    batch, queries = b.choice([(), (2,), (2, 3)]), b.size()
    shapes = (queries, size), (size, keys), (keys, b.between(1, 17))
    q, k, v = (b.emit(f"gx.tanh({b.like((*batch, *shape), dtype)})") for shape in shapes)
    scores = b.emit(f"{b.emit(f'{q} @ {k}')} * 0.25")
    if b.chance(0.4) and not b.smooth:
        scores = b.emit(f"gx.where({b.like((queries, keys), 'bool')}, {scores}, -inf)")
    b.emit(f"{_softmax(b, scores, -1)} @ {v}")


MOVES = {linear: 3, convolutions: 2, image_block: 3, written_out: 2, written_out_attention: 1}
