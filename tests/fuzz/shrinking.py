"""Cuts a failing case down. It works on the lines, which takes few compilations."""

from dataclasses import replace

from graphcore.ir import dims
from tests.fuzz.case import names_in

MAX_ATTEMPTS = 150


def pruned(case):
    """Without the lines that no output or update needs."""
    needed = {*case.outputs, *case.updates, *case.updates.values()}
    for name in reversed(case.lines):
        needed.update(names_in(case.lines[name]) if name in needed else ())
    lines = {name: line for name, line in case.lines.items() if name in needed}
    gradients = {x: dx for x, dx in case.gradients.items() if dx in case.outputs}
    return replace(case, lines=lines, gradients=gradients)


def shrunk(case, fails):
    """A smaller case of which `fails` still holds."""
    tried = {case.script()}
    while True:
        for simpler in map(pruned, _simpler(case)):
            if len(tried) > MAX_ATTEMPTS:
                return case
            if simpler.script() not in tried:
                tried.add(simpler.script())
                if fails(simpler):
                    case = simpler
                    break
        else:
            return case


def _simpler(case):
    yield replace(case, threads=1, small_blocks=False, tuned=False)
    if len(case.calls) > 1:
        yield from (replace(case, calls=[call]) for call in case.calls)
    for at, name in enumerate(case.outputs):
        if not case.lines[name].startswith("g.constant"):
            before, after = case.outputs[:at], case.outputs[at + 1 :]
            yield replace(case, outputs=before + after)
            for operand in names_in(case.lines[name]):
                if operand != name:
                    yield replace(case, outputs=[*before, operand, *after])
    for name in case.updates:
        yield replace(case, updates={k: v for k, v in case.updates.items() if k != name})
    try:
        scope = case.build()
    except Exception:
        return
    for name, line in reversed(case.lines.items()):
        tensor = scope[name]
        plain = not any(any(dims.binary_ops(size)) for size in tensor.shape)
        if plain and name != "loss" and not line.startswith("g."):
            shape = f"[{', '.join(map(str, tensor.shape))}]"
            fed = f'g.input("{name}", {shape}, "{tensor.dtype}")'
            if name not in case.gradients.values():
                yield replace(case, lines=case.lines | {name: fed})
