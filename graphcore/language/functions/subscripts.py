"""Reads einsum's notation into one label for each axis."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import TensorSpec

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def spare_labels(count: int) -> str:
    """Labels that no user can write: letters, but from beyond ASCII."""
    return "".join(chr(ord("\N{CYRILLIC CAPITAL LETTER A}") + at) for at in range(count))


def parse(subscripts: str, specs: Sequence[TensorSpec]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with every ellipsis written out."""
    if not isinstance(subscripts, str):
        raise DTypeError(f'einsum: needs subscripts such as "ij,jk->ik" first, not {subscripts!r}')
    left, arrow, out = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in [*terms, out]:
        if not _TERM.fullmatch(term):
            raise UsageError(
                f"einsum: {subscripts!r} is malformed: {term!r} may hold only letters and one `...`"
            )
    if len(terms) != len(specs):
        raise UsageError(f"einsum: {subscripts!r} takes {len(terms)} operands, not {len(specs)}")

    hidden = []
    for term, spec in zip(terms, specs, strict=True):
        hidden.append(spec.ndim - len(term.replace("...", "")))
        if hidden[-1] < 0 or (hidden[-1] and "..." not in term):
            raise ShapeError(
                f"einsum: {term!r}, in {subscripts!r}, does not fit the axes of {spec}"
            )
    batch = spare_labels(max(hidden))

    if not arrow:
        out = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    for label in out.replace("...", ""):
        if label not in left or out.count(label) > 1:
            fault = "is repeated" if label in left else "is in no operand"
            raise UsageError(f"einsum: the result's label {label!r}, in {subscripts!r}, {fault}")
    if batch and "..." not in out:
        raise ShapeError(f"einsum: the result of {subscripts!r} needs a `...` for the other axes")
    labels = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return labels, out.replace("...", batch)
