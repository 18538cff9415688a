"""Describes the collective that a rank is in, and words the error for ranks that disagree."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import xxhash

from graphcore.errors import GraphError, JobError
from graphcore.ir import Module, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.text.printer import format_module, node_names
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


class Collective(NamedTuple):
    """An operation that all ranks have to take part in, on the same terms."""

    activity: str
    """It completes "rank 1 is"."""
    complaint: str
    """What to say if ranks are doing the same on different terms."""
    terms: Sequence[Term]
    digest: int
    """It is all that is sent while the ranks agree."""

    @classmethod
    def of(cls, activity: str, complaint: str = "", terms: Iterable[Term] = ()) -> Collective:
        terms = tuple(terms)
        return cls(activity, complaint, terms, digest([activity, *(term.text for term in terms)]))


def digest(lines: Iterable[str]) -> int:
    """Returns a hash that is the same in every process, and fits in a signed 64-bit word."""
    return xxhash.xxh3_64_intdigest("\n".join(lines).encode(errors="replace")) >> 1


LEAVING = Collective.of("ending")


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
        """Rebuilds the error of `rank`, in its own class, so that every rank's `except` matches."""
        return self.kind(f"on rank {rank}: {self.message}", self.source)


def checksum(array: Array) -> str:
    return f"{zlib.crc32(np.asarray(array).tobytes()):08x}"


def sampled_checksum(array: Array) -> str:
    """Returns the checksum of elements from all over `array`."""
    if array.dtype.hasobject or array.dtype.names:  # Addresses and padding differ between ranks.
        return "none"
    count = min(array.size, SAMPLED_ELEMENTS)
    return checksum(np.asarray(array).flat[np.arange(count) * _SAMPLE_STRIDE % max(array.size, 1)])


def terms_of(module: Module) -> list[Term]:
    """Returns the module's lines of text, each with the user's line that it comes from."""
    lines, terms = format_module(module, MAX_SHOWN_ELEMENTS).splitlines(), []
    for line, node in zip_longest(lines, node_names(module)):
        if node and node.op is ops.constant:
            line += f", with the checksum {checksum(node.attrs['value'].array)}"
        terms.append(Term(line, Source(*node.source) if node and node.source else None))
    return terms


def disagreement(collectives: Sequence[Collective]) -> JobError:
    """Returns the error that sets rank 0's collective beside the first that differs from it."""
    first = collectives[0]
    rank, other = next(pair for pair in enumerate(collectives) if pair[1].digest != first.digest)
    if other.activity != first.activity:
        return JobError(
            f"the ranks are out of step: rank 0 is {first.activity}, but rank {rank} is "
            f"{other.activity}. Every rank has to make the same calls, with an empty shard if "
            "need be"
        )
    pairs = zip_longest(first.terms, other.terms, fillvalue=Term("nothing more"))
    ours, theirs = next((a, b) for a, b in pairs if a.text != b.text)
    sides = "".join(
        f"\n  rank {at} has {term.text[:MAX_SHOWN_CHARACTERS]}"
        + (f"  (from {term.source})" if term.source else "")
        for at, term in [(0, ours), (rank, theirs)]
    )
    return JobError(f"{first.complaint}:{sides}")
