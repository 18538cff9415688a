"""Moves that compute element by element. A move adds a few lines to a `Builder`."""

TOTAL = (
    *(f"gx.{name}" for name in ("sin", "cos", "tanh", "arctan", "arcsinh", "erf", "erfc", "sign")),
    *(f"gx.{name}" for name in ("floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite")),
    *(f"nn.{name}" for name in ("relu", "relu", "sigmoid", "gelu", "silu", "elu")),
)
"""Functions that take any float."""
NEAR_ZERO = "exp", "exp", "exp2", "expm1", "sinh", "cosh", "tan", "arcsin", "arccos", "arctanh"
NEAR_ZERO += ("erfinv",)
ABOVE_ONE = "sqrt", "rsqrt", "log", "log2", "log10", "log1p", "arccosh", "reciprocal"
ABOVE_ONE += "lgamma", "digamma"


def near_zero(b, x):
    """Smooth cases stay inside a function's domain. Others do so only now and then."""
    return b.emit(f"{b.emit(f'gx.sin({x})')} * 0.75") if b.smooth or b.chance(0.3) else x


def above_one(b, x):
    return b.emit(f"{b.emit(f'gx.abs({x})')} + 1.5") if b.smooth or b.chance(0.5) else x


def operand(b, x):
    """What `x` may be combined with. Its dtype may differ, if promotion loses nothing."""
    if b.chance(0.25):
        return b.scalar(x)
    mixed = b.chance(0.1) and x.kind != "b"
    return b.partner(x.shape, b.dtype(x.kind) if mixed else x.dtype)


def function(b, x=None):
    x = x or b.pick("f")
    name = b.choice([*TOTAL, *NEAR_ZERO, *ABOVE_ONE, "tanh gelu"])
    if name == "tanh gelu":
        return b.emit(f'nn.gelu({x}, "tanh")')
    if name in TOTAL:
        return b.emit(f"{name}({x})")
    return b.emit(f"gx.{name}({(near_zero if name in NEAR_ZERO else above_one)(b, x)})")


def arithmetic(b, x=None):
    x = x or b.pick("iuf")
    if b.chance(0.15):
        return b.emit(f"gx.{b.choice(['negative', 'abs', 'square', 'sign'])}({x})")
    pair = b.random.sample([x, operand(b, x)], 2)
    forms = ["{} + {}", "{} - {}", "{} * {}"] * 2 + ["gx.maximum({}, {})", "gx.minimum({}, {})"]
    return b.emit(b.choice(forms).format(*pair))


def division(b):
    x = b.pick("iuf")
    forms = ["{} // {}", "{} % {}"]
    if x.kind == "f":
        forms += ["{} / {}", "{} / {}", "gx.arctan2({}, {})"]
    y = above_one(b, b.partner(x.shape, x.dtype)) if b.smooth and x.kind == "f" else operand(b, x)
    b.emit(b.choice(forms).format(x, y))


def power(b):
    x = b.pick("iuf")
    if b.chance(0.6):
        b.emit(f"{x} ** {b.between(0, 5)}")
    elif x.kind == "f":
        exponent = near_zero(b, b.partner(x.shape, x.dtype)) if b.chance(0.5) else None
        b.emit(f"{above_one(b, x)} ** {exponent or b.choice([-1, -2, 0.5, 1.5])}")
    else:
        b.emit(f"{x} ** ({b.partner(x.shape, x.dtype)} & 7)")


def bits(b):
    x = b.pick("biu")
    forms = ["{} & {}", "{} | {}", "{} ^ {}"] + ["{} << {}", "{} >> {}"] * (x.kind != "b")
    b.emit(f"~{x}" if b.chance(0.2) else b.choice(forms).format(x, operand(b, x)))


def selection(b):
    x = b.pick()
    test = b.emit(f"{x} {b.choice(['<', '<=', '>', '>=', '==', '!='])} {operand(b, x)}")
    if b.chance(0.2):
        name = b.choice(["and", "or", "xor"])
        test = b.emit(f"gx.logical_{name}({test}, {b.partner(x.shape, b.dtype())})")
    if b.chance(0.8):
        b.emit("gx.where({}, {}, {})".format(test, *b.random.sample([x, operand(b, x)], 2)))


def clip(b):
    b.emit(f"gx.clip({b.pick('iuf')}, {b.between(0, 1)}, {b.between(2, 4)})")


def cast(b):
    x = b.cast(b.pick(), b.dtype(b.choice("biuff")))
    if b.chance(0.25) and x.kind != "b":
        b.cast(b.cast(x, {"i": "int64", "u": "uint64", "f": "float64"}[x.kind]), x.dtype)
    elif b.chance(0.4):
        b.cast(x, b.dtype(b.choice("biuff")))


def user_op(b):
    x = b.pick("f")
    b.emit(f"either({x}, {b.partner(x.shape, x.dtype)})")


def source(b):
    """Values that are computed from nothing."""
    x = b.pick("iuf", 1)
    filled = b.emit(f'g.full({b.text(x.shape)}, {b.scalar(x)}, "{x.dtype}")')
    if b.chance(0.5):
        filled = b.cast(b.emit(f"g.arange({b.text(x.shape[-1])})"), x.dtype)
    elif b.chance(0.5):
        filled = b.emit(f"{b.emit(f'{filled}.T')}.T + {b.scalar(x)}")
    b.emit(f"{x} {b.choice('+-*')} {filled}")


def near_identity(b):
    """What the simplifier rewrites, and what looks like that but has to stay."""
    x = b.pick("iuf")
    forms = ["{0} + 0", "{0} - 0", "{0} * 1", "{0} * 0", "{0} - {0}", "0 - {0}", "-(-{0})"]
    forms += ["gx.maximum({0}, {0})", "{0} + -{1}", "{0} + -{1}", "gx.where({1} > 0, {0}, {0})"]
    forms += [f'idle({{0}}, "{op}")' for op in ("copy", "cast", "reshape", "broadcast")]
    if x.kind == "f":
        forms += ["{0} + -0.0", "{0} - -0.0", "{0} / 4", "{0} / -0.5", "{0} / 3", "{0} / 1"]
        forms += ["unrounded({0})"]
        forms += ["{0} / {0}", "gx.stop_gradient({0})"] * (not b.smooth)
    else:
        forms += ["~~{0}", "{0} | 0", "{0} & {0}", "{0} << 0", "{0} // 1"]
    form = b.choice(forms)
    b.emit(form.format(x, b.like(x.shape, x.dtype) if "{1}" in form else None))


def repetition(b):
    """An earlier line again, for the merging of subexpressions. Two draws must stay two."""
    x = b.pick("iuf")
    b.need(not b.lines[x.name].startswith(("g.input", "g.state")))
    b.emit(f"{b.emit(b.lines[x.name])} {b.choice('+-*')} {x}")


MOVES = {
    function: 12,
    arithmetic: 12,
    division: 4,
    power: 2,
    bits: 3,
    selection: 4,
    clip: 1,
    cast: 4,
    user_op: 1,
    source: 2,
    near_identity: 4,
    repetition: 1,
}
"""Each with how often it is made."""
