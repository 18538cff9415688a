"""Moves that call LAPACK, and that update a few rows of a table."""

from tests.fuzz.movement_moves import positions

FUNCTIONS = [
    "cholesky({a})",
    "cholesky({a}, upper=True)",
    "inv({a})",
    "solve({a}, {b})",
    "solve_triangular({a}, {b}, lower=True)",
    "solve_triangular({a}, {b}, 1, unit_diagonal=True)",
    "slogdet({a})[1]",
    "eigh({a})[0]",
    "qr({a})[1]",
    "svd({a}, compute_uv=False)",
]


def linear_algebra(b):
    """Its matrices are symmetric, and their diagonals dominate, so that none is singular."""
    side, dtype = b.between(1, 6), "float64" if b.smooth else b.choice(["float32", "float64"])
    batch = b.choice([(), (), (2,)])
    raw = [b.like((*batch, side, last), dtype) for last in (side, b.between(1, 4))]
    earlier = set(b.lines)
    x, right = (b.emit(f"gx.where(gx.abs({each}) < 1, {each}, 0.5)") for each in raw)
    diagonal = b.emit(f"g.arange({side})")
    diagonal = b.cast(
        b.emit(f"({diagonal}[:, None] == {diagonal}) * ({diagonal} * 20 + 20)"), dtype
    )
    a = b.emit(f"{b.emit(f'{x} + gx.swapaxes({x}, -1, -2)')} + {diagonal}")
    b.irreplaceable |= b.lines.keys() - earlier
    b.emit(f"gx.linalg.{b.choice(FUNCTIONS).format(a=a, b=right)}")


def table_step(b):
    shape, dtype = (b.between(1, 40), b.between(1, 17)), b.dtype("f")
    table, change = b.variable(shape, dtype), None
    for _ in range(b.between(1, 2)):
        rows, zeros = b.size(), b.emit(f'g.full({shape}, 0, "{dtype}")')
        index, added = positions(b, (rows,), shape[0]), b.like((rows, shape[1]), dtype)
        part = b.emit(f"{zeros}.at[{index}].add({added})")
        change = b.emit(f"{change} + {part}") if change else part
    step = b.emit(f"{table} - {b.emit(f'{change} * 0.5')}")
    b.updates[table.name] = step.name


MOVES = {linear_algebra: 3, table_step: 1}
