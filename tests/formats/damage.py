"""Damages graph files at random. For a long run: `python -m tests.formats.damage COUNT SEED`."""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import dims, ops

STRANGE = re.split(
    " +",
    """0 1 2 -1 33 9223372036854775807 99999999999999999999 1e999 0.5 nan 0xff
    true n m "" "q" [ ] { } ( ) , : = - * // % @ [] [[0]] n*n (n//2) (n-3) min(n,2) stored with
    bool i8 u64 f16 f64 update assume kernel parameter state draw return graphcore""",
)


def models():
    """Small graphs that between them have every kind of statement and of attribute."""
    g = gx.Graph(seed=0)
    x, ids = g.input("x", ("n", 2)), g.input("ids", ("n",), "int64")
    w, seen = g.parameter("w", np.eye(2, dtype="f")), g.state("seen", [1.0], ("past",))
    loss = nn.cross_entropy(nn.elu(x @ w) + g.constant([1.0, np.nan]), ids)
    yield g, loss, optim.SGD([w], lr=0.1).step(gx.grad(loss, w))
    yield g, [x[1:, ::-1].cumsum(0), g.uniform(2), w[ids]], {seen: gx.concatenate([seen, x[0]])}
    heads = nn.attention(x[None], w[None], w[None], mask=(x > 0)[None], causal=True)
    yield g, [heads, *gx.grad(heads.sum(), [x, w]).values()], None
    pooled = nn.max_pool2d(nn.conv2d(x[None, None], w[None, None], padding=1), 2)
    yield g, [gx.grad(pooled.sum(), x)[x], gx.argsort(x), x.at[ids].add(1)], None


def damaged_text(text, chooser):
    """Mostly, a token gives way to one of its own kind, so that the text gets past the syntax."""
    tokens = re.findall(r'"[^"]*"|[%\w.]+|\s+|.', text)
    places = [at for at, token in enumerate(tokens) if token != " "]
    for at in chooser.sample(places, chooser.choice([1, 1, 2, 3])):
        token = tokens[at]
        if chooser.random() < 0.3:
            tokens[at] = chooser.choice(["", token]) + " " + chooser.choice([*STRANGE, ""])
        elif token in ops.BY_NAME:
            tokens[at] = chooser.choice(list(ops.BY_NAME))
        elif token.isdigit() or token == "n":
            tokens[at] = chooser.choice(["0", "1", "2", "3", "-1", "n", "n - 1", "n // 2", "2*n"])
        else:
            tokens[at] = chooser.choice(
                [other for other in tokens if other[:1] == token[:1]] or [""]
            )
    return "".join(tokens)


def damaged_bytes(content, chooser):
    at = chooser.randrange(len(content))
    return content[:at] + chooser.choice(
        [b"", content[at + 1 :], chooser.randbytes(1) + content[at + 1 :]]
    )


def damaged_binary(content, chooser):
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    table = header["__metadata__"]
    if chooser.random() < 0.5:
        table["graphcore.graph"] = damaged_text(table["graphcore.graph"], chooser)
    else:
        entry = header[chooser.choice(list(header))]
        odd = [None, "BOOL", "F8_E4M3", "U32", [], [4], [0, 2**63], [-1], [0, 16], {}]
        entry[chooser.choice(list(entry))] = chooser.choice(odd)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[end:]


def exercise(g, backend):
    """Calls the graph, if it is small, with every dim at 2."""
    program = g.compile(backend=backend)
    sizes = dict.fromkeys(program.module.dim_names() - program.inputs.keys(), 2)
    sizes |= dict.fromkeys(dims.symbols(n for x in program.inputs.values() for n in x.shape), 2)
    shapes = {x: [dims.evaluate(n, sizes) for n in x.shape] for x in program.inputs.values()}
    if all(0 <= n < 50 for shape in shapes.values() for n in shape):
        program({x.name: np.ones(shape, x.dtype) for x, shape in shapes.items()})


def campaign(folder, count, seed, backend="numpy"):
    """How each file fared. Any error that is not ours is raised, and its file is left behind."""
    chooser, originals, outcomes = random.Random(seed), [], Counter()
    for g, outputs, updates in models():
        for path in folder / "damaged.gx", folder / "damaged.gxb":
            g.save(path, outputs, updates)
            originals.append((path, path.read_bytes()))
    for _ in range(count):
        path, content = chooser.choice(originals)
        if chooser.random() < 0.15:
            path.write_bytes(damaged_bytes(content, chooser))
        elif path.suffix == ".gxb":
            path.write_bytes(damaged_binary(content, chooser))
        else:
            path.write_text(damaged_text(content.decode(), chooser))
        outcome = "refused"
        try:
            g = gx.load(path)
            outcome = "loaded"
            exercise(g, backend)
            outcome = "ran"
        except gx.GraphError as error:
            if outcome == "refused" and ("\n" in error.message or path.name not in error.message):
                raise
        outcomes[outcome] += 1
    return outcomes


if __name__ == "__main__":
    print(scratch := Path(tempfile.mkdtemp()))
    print(campaign(scratch, *map(int, sys.argv[1:3]), *sys.argv[3:]))
