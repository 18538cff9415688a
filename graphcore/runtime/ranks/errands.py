"""What a rank comes to a meeting for, and the error for ranks that come for different things."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from graphcore.errors import GraphError, JobError
from graphcore.ir import Module, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.printer import format_module, node_names
from graphcore.source import Source

MAX_SHOWN_ELEMENTS = 8
"""A larger constant is known by its checksum."""

MAX_SHOWN_CHARACTERS = 200

SAMPLED_ELEMENTS = 1024
"""Enough to tell other rows, or another order, without reading a data set that may be on disk."""

_SAMPLE_STRIDE = 2**31 - 1
"""A prime, so that a sample does not keep to some of the columns."""


class Term(NamedTuple):
    """One thing that every rank has to have alike."""

    text: str
    source: Source | None = None


class Errand(NamedTuple):
    doing: str
    """It completes "rank 1 is"."""
    complaint: str
    """What to say if ranks are doing the same on different terms."""
    terms: Sequence[Term]
    token: int
    """A digest, which is all that is sent while the ranks agree."""

    @classmethod
    def of(cls, doing: str, complaint: str = "", terms: Iterable[Term] = ()) -> Errand:
        terms = tuple(terms)
        return cls(doing, complaint, terms, digest([doing, *(term.text for term in terms)]))


def digest(lines: Iterable[str]) -> int:
    """Returns a hash that is the same in every process, and fits in a signed 64-bit word."""
    text = "\n".join(lines).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())


LEAVING = Errand.of("ending")


class Failure(NamedTuple):
    """An error, in a form that can be sent."""

    kind: type[GraphError]
    message: str
    source: Source | None

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, GraphError):
            return cls(type(error), error.message, error.source and Source(*error.source))
        return cls(JobError, f"{type(error).__name__}: {error}", None)

    def on(self, rank: int) -> GraphError:
        """It keeps its class, so that an `except` takes every rank down the same path."""
        return self.kind(f"on rank {rank}: {self.message}", self.source)


def checksum(array: Array) -> str:
    return f"{zlib.crc32(array.tobytes()):08x}"


def sampled_checksum(array: Array) -> str:
    """The checksum of elements from all over `array`."""
    if array.dtype.hasobject or array.dtype.names:  # Addresses and padding differ between ranks.
        return "none"
    count = min(array.size, SAMPLED_ELEMENTS)
    return checksum(np.asarray(array).flat[np.arange(count) * _SAMPLE_STRIDE % max(array.size, 1)])


def terms_of(module: Module) -> list[Term]:
    """The lines of its text form, each with the user's line that it comes from."""
    lines, terms = format_module(module, MAX_SHOWN_ELEMENTS).splitlines(), []
    for line, node in zip_longest(lines, node_names(module)):
        if node and node.op is ops.constant:
            line += f", with the checksum {checksum(node.attrs['value'].array)}"
        terms.append(Term(line, Source(*node.source) if node and node.source else None))
    return terms


def disagreement(errands: Sequence[Errand]) -> JobError:
    """Compares rank 0's errand with the first that differs from it."""
    first = errands[0]
    rank, other = next(pair for pair in enumerate(errands) if pair[1].token != first.token)
    if other.doing != first.doing:
        return JobError(
            f"the ranks are out of step: rank 0 is {first.doing}, but rank {rank} is "
            f"{other.doing}. Every rank has to make the same calls, with an empty shard if need be"
        )
    pairs = zip_longest(first.terms, other.terms, fillvalue=Term("nothing more"))
    ours, theirs = next((a, b) for a, b in pairs if a.text != b.text)
    sides = "".join(
        f"\n  rank {at} has {term.text[:MAX_SHOWN_CHARACTERS]}"
        + (f"  (from {term.source})" if term.source else "")
        for at, term in [(0, ours), (rank, theirs)]
    )
    return JobError(f"{first.complaint}:{sides}")
