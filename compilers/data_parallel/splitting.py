"""Marks each value that ranks have to combine, so that together they compute the whole batch.

A reduction over the rows gives each rank a partial result. So a loss's sum, its count of targets
and each weight's gradient are combined, and what follows, clipping too, is alike on every rank.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from graphcore.compilers.control.tidying import tidied
from graphcore.compilers.control.unrolling import picked
from graphcore.compilers.cse import cse
from graphcore.compilers.data_parallel.buckets import combined
from graphcore.compilers.data_parallel.loops import partial_results, unrolled_if_shared
from graphcore.compilers.data_parallel.row_order import check_row_order, number_by_runs
from graphcore.compilers.data_parallel.shards import Shards
from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.inline import decomposition, is_inlined
from graphcore.compilers.rewrite import Rewriter
from graphcore.errors import UsageError
from graphcore.ir import Kind, Module, Node, Size, dims, ops
from graphcore.ir.dims import Atom, BinaryOp
from graphcore.ir.module import reader_counts
from graphcore.ir.node import ancestry
from graphcore.source import attributed_to

_CALLS = {"//": ops.floor_div, "%": ops.mod, "min": ops.minimum, "max": ops.maximum}


def split(module: Module, shards: Shards) -> Module:
    """Returns `module` with a `combined` node wherever ranks have to communicate."""
    # That there are enough rows, as a maximum or a batch norm needs, is asked of the whole batch.
    needs = [
        need
        for node in module.all_nodes()
        if node.op is ops.require and not node.attrs["bounds"]
        for need in node.constraints
        if isinstance(need.left, int) and need.left > 0 and shards.adds_up(need.right)
    ]
    needs = list(dict.fromkeys(needs))
    module = module.throughout(partial(_simplified, shards))
    # What needs the count of all the rows, or their numbers, then lies outside the loops.
    module = tidied(module, hoists_all=True)
    module = dead_code(module.rewrite(Rewriter(partial(unrolled_if_shared, shards=shards))))
    for variable, value in module.updates.items():
        # A kept tensor's variable has a fixed shape, and may well hold this rank's rows.
        if shards.holds_rows(value) and dims.symbols(variable.shape):
            raise UsageError(
                f"cannot shard the update of {variable.attrs['name']!r}, {value.spec}: the "
                "variable would differ between ranks; make it an input and an output",
                value.source,
            )

    for node in module.nodes:
        shards.check(node)
    module = dead_code(cse(number_by_runs(module, shards)))
    check_row_order(module, shards)
    splitter = _Splitter(module, shards)
    checks = [splitter.whole(node) for node in module.checks]
    for need in needs:
        with attributed_to(need.source):
            enough = splitter.total(need.left - need.right) <= 0
            message = f"{need.complaint}: over all ranks, there are too few rows"
            checks.append(ops.check(enough, error="IndexError", message=message))
    roots = [*module.inputs, *checks, *map(splitter.whole, module.results), *module.updates]
    constraints = tuple(need for need in module.constraints if need not in needs)
    return replace(module.rebuilt(roots, splitter.whole), constraints=constraints)


def _simplified(shards: Shards, module: Module) -> Module:
    """Returns `module` with no annotation, and no composite that needs other ranks."""
    module = dead_code(module.rewrite(_unannotated))
    return dead_code(module.rewrite(Rewriter(partial(_decomposed, shards=shards))))


def _unannotated(node: Node) -> Node:
    return node.operands[0] if isinstance(node.op, ops.Annotation) else node


def _decomposed(node: Node, shards: Shards) -> Node | None:
    """Decomposes a composite, unless it works row by row and so can keep its own kernel.

    Of several results, each is decomposed or kept on its own.
    """
    whole = ops.producer(node)
    if whole.op is ops.remat:
        return decomposition(node) if node is whole else None
    if whole.op is ops.tuple_:
        return picked(node)
    if node.is_tuple or not is_inlined(whole) or not any(map(shards.holds_rows, whole.operands)):
        return None
    result = decomposition(node)
    if shards.axis(node) != shards.axis(whole):
        return result
    for inner in ancestry([result], lambda x: () if x in whole.operands else x.operands):
        if inner in whole.operands:
            continue
        if is_inlined(ops.producer(inner)):
            if _decomposed(inner, shards):
                return result
        elif shards.needs_other_ranks(inner) or shards.fault(inner):
            return result
    return None


class _Splitter:
    def __init__(self, module: Module, shards: Shards) -> None:
        self._shards = shards
        self._readers = reader_counts(module)
        self._partials: dict[Node, Node] = {}
        """For the nodes that are sums over the ranks, this rank's term."""
        self._partial_results: dict[Node, list[bool]] = {}
        self._wholes: dict[Node, Node] = {}
        self._sizes: dict[tuple[Size, str], Node] = {}
        for node in module.nodes:
            with attributed_to(node.source):
                self._add(node)

    def whole(self, node: Node) -> Node:
        """Returns `node` for the whole batch; or, if it holds rows, this rank's rows of that."""
        if node not in self._wholes:
            with attributed_to(node.source):
                self._wholes[node] = _over_ranks(self._partials[node], "sum")
        return self._wholes[node]

    def total(self, size: Size) -> Node:
        """Returns the value of a dim expression for the whole batch."""
        if not self._shards.mentioned(size):
            return ops.dim(size=size)
        if self._shards.adds_up(size):
            return self._size_over_ranks(size, "sum")
        terms = []
        for atoms, factor in dims.terms(size).items():
            term = dims.product(atom.dim for atom in atoms) * factor
            if self._shards.adds_up(term) or not self._shards.mentioned(term):
                terms.append(self.total(term))
            else:
                terms.append(reduce(ops.mul, map(self._total_of, atoms)) * factor)
        return reduce(ops.add, terms)

    def _total_of(self, atom: Atom) -> Node:
        if isinstance(atom, BinaryOp):
            return _CALLS[atom.function](self.total(atom.left), self.total(atom.right))
        return self.total(atom.dim)

    def _size_over_ranks(self, size: Size, combine: str) -> Node:
        if (size, combine) not in self._sizes:
            self._sizes[size, combine] = combined(ops.dim(size=size), combine=combine)
        return self._sizes[size, combine]

    def _add(self, node: Node) -> None:
        if (whole := ops.producer(node)).op.kind is Kind.CONTROL:
            if node is whole:
                self._partial_results[node] = partial_results(node, self._shards)
            is_partial = node is not whole and self._partial_results[whole][node.attrs["index"]]
            new = node.with_operands(map(self.whole, node.operands))
            (self._partials if is_partial else self._wholes)[node] = new
            return
        if self._stays_partial(node):
            self._partials[node] = node.with_operands(
                self._partials[x] if x in self._partials else self.whole(x) for x in node.operands
            )
            return
        own = self._shards.row_indices(node)
        new = node.with_operands(x if x in own else self.whole(x) for x in node.operands)
        if not self._shards.needs_other_ranks(node):
            self._wholes[node] = new
        elif node.op is ops.dim:
            self._wholes[node] = self.total(node.attrs["size"])
        elif node.op is ops.iota:
            # Rows are numbered across the ranks, so each draws its own part of a random stream.
            start = self._size_over_ranks(node.shape[node.attrs["axis"]], "sum_before")
            self._wholes[node] = node + ops.broadcasted(start, node.shape)
        elif node.op is ops.scatter_add and not ops.is_zero(base := new.operands[0]):
            added = new.with_operands([ops.filled(base.spec, 0), *new.operands[1:]])
            self._wholes[node] = base + _over_ranks(added, "sum")
        elif node.op.kind is Kind.REDUCTION and not node.op.linear:
            self._wholes[node] = _over_ranks(new, node.op.name)
        else:
            self._partials[node] = new

    def _stays_partial(self, node: Node) -> bool:
        """Whether a linear op is applied to this rank's terms, so that their sum is sent once.

        Not if an operand has another reader, for which it would be sent as well.
        """
        terms = node.operands[:2]
        if not node.op.linear or not any(x in self._partials for x in terms):
            return False
        indices = node.operands[2:]
        return not any(x in self._partials for x in indices) and all(
            (x in self._partials and self._readers[x] == 1) or ops.is_zero(x) for x in terms
        )


def _over_ranks(part: Node, combine: str) -> Node:
    """Combines `part`. 16-bit floats travel as float32, so they round once and not on each rank."""
    return ops.converted(combined(ops.upcast(part), combine=combine), part.dtype)
