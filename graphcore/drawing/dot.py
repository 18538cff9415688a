"""Writes a description in DOT, for Graphviz."""

from __future__ import annotations

from collections import defaultdict

from graphcore.drawing.description import Description, group_titles

MAX_LINE = 80
"""A longer line of a label is cut, as its box would dwarf the others."""

COLOURS = {"input": "#dbeafe", "variable": "#fef3c7", "constant": "#e5e7eb"}


def format_dot(description: Description) -> str:
    nodes = description["nodes"]
    drawn = {at: node for at, node in enumerate(nodes) if node["name"]}
    roles = defaultdict(list)
    for number, at in enumerate(description["outputs"]):
        roles[at].append(f"output {number}")
    for old, new in description["updates"]:
        roles[new].append(f"next {nodes[old]['name']}")

    lines = ['node [shape=box, style="rounded,filled", fillcolor=white, fontname=monospace]']
    for at, node in drawn.items():
        definition = node["text"].removesuffix(f" : {node['type']}")
        attributes = [f"label={_label(definition, node['type'], *roles[at])}"]
        attributes += [f'fillcolor="{COLOURS[node["op"]]}"'] if node["op"] in COLOURS else []
        attributes += ["penwidth=2"] if roles[at] else []
        lines.append(f"n{at} [{', '.join(attributes)}]")
    for number, title in enumerate(group_titles(description)):
        if members := " ".join(f"n{at}" for at in description["groups"][number]):
            lines.append(f"subgraph cluster_{number} {{ label={_label(title)} {members} }}")
    for at, node in drawn.items():
        lines += [f"n{x} -> n{at}" for x in dict.fromkeys(node["operands"]) if x in drawn]
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(*lines: str) -> str:
    return '"' + "\\n".join(map(_escaped, lines)) + '"'


def _escaped(line: str) -> str:
    """Shortens and escapes a line, as Graphviz interprets backslashes and HTML's entities."""
    line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
    line = line if len(line) <= MAX_LINE else line[: MAX_LINE - 3] + "..."
    return line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
