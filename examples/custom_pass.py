"""Adds a rewrite rule and a whole-module pass to the usual optimisations.

Run it with `python examples/custom_pass.py`.
"""

from collections import Counter

import graphcore as gx
from graphcore.compilers.rewrite import Match, Var, rewrite_pass, rule
from graphcore.ir import Module, Node, ops

x = Var("x")


@rule(Match(ops.log, Match(ops.add, x, 1)))
def log_of_one_plus(x: Node) -> Node:
    """Keeps the digits of a small `x`. It changes results, so it is no built-in rule."""
    return ops.log1p(x)


accurate_logs = rewrite_pass("accurate_logs", [log_of_one_plus])


@gx.Pass
def census(module: Module) -> Module:
    """Prints how often each op is used."""
    counts = Counter(node.op.name for node in module.live_nodes() if node.operands)
    print("ops:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return module


def main(backend: str = "numba") -> None:
    g = gx.Graph()
    growth = gx.log(1 + g.input("rate", ()))
    usual = g.compile(growth, passes=[census, "default"], backend=backend)
    print(f"log(1 + 1e-10) = {usual(1e-10):.3g}")
    accurate = g.compile(growth, passes=[accurate_logs, census, "default"], backend=backend)
    print(f"log(1 + 1e-10) = {accurate(1e-10):.3g}")


if __name__ == "__main__":
    main()
