"""Packs the descriptions of a compilation's steps, and the files of `page/`, into one HTML page."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import linecache
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any, NamedTuple

from graphcore.drawing.description import Description, group_titles
from graphcore.drawing.fates import Fates

SCRIPTS = (
    *("dom", "words", "step", "fates", "outline", "blocks", "compilation"),
    *("boxes", "ranks", "layout", "drawing", "camera", "view"),
    *("summary", "details", "search", "panels", "place", "keys", "main"),
)
"""Ours, in the order that they load. They share one global scope."""


class Step(NamedTuple):
    """The graph at one point of a compilation, and how it came from the step before."""

    name: str
    graph: Description
    purpose: str = ""
    changes: str = ""
    figures: Mapping[str, str] = {}
    """Counts of its nodes, its kernels and the like, by name."""
    fates: Fates | None = None
    """None if it has the same nodes as the step before."""
    regrouped: bool = False
    """Whether it formed the graph's groups."""


def format_html(
    title: str, steps: Sequence[Step], output_names: Sequence[str] = (), note: str = ""
) -> str:
    """Builds the page. The model is not in the markup: a script decodes it, and shows text.

    The `note` says what sizes the figures are for.
    """
    scripts = [_dagre(), *(f"\n{_read(f'{name}.js')}" for name in SCRIPTS)]
    style = f"\n{_read('page.css')}"
    allowed = " ".join(map(_digest, scripts))
    return Template(_read("page.html")).substitute(
        policy=f"default-src 'none'; script-src {allowed}; style-src {_digest(style)}",
        style=style,
        data=_packed({"title": title, "outputs": output_names, "note": note} | _shared(steps)),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _shared(steps: Sequence[Step]) -> dict[str, Any]:
    """Stores once each graph that several steps have, and each listing that several kernels do."""
    texts: dict[str, int] = {}
    quoted: dict[str, str] = {}
    distinct = {id(step.graph): step.graph for step in steps}
    graphs = []
    for description in distinct.values():
        kernels = [
            kernel
            | {k: texts.setdefault(kernel[k], len(texts)) for k in ("loops", "code") if k in kernel}
            for kernel in description.get("kernels", ())
        ]
        graphs.append(description | {"kernels": kernels, "titles": group_titles(description)})
        for node in description["nodes"]:
            if source := node["source"]:
                quoted["{file}:{line}".format_map(source)] = _quote(node)
    shown = [
        step._asdict()
        | {
            "graph": list(distinct).index(id(step.graph)),
            "fates": step.fates and step.fates._asdict(),
        }
        for step in steps
    ]
    return {"steps": shown, "graphs": graphs, "texts": list(texts), "lines": quoted}


def _quote(node: Description) -> str:
    """Returns the line of Python that made a node."""
    if (recorded := node.get("model_node", {}).get("quote")) is not None:
        return str(recorded)
    file, line = node["source"]["file"], node["source"]["line"]
    return linecache.getline(file, line).strip() if file.endswith(".py") else ""


def _packed(data: Mapping[str, Any]) -> str:
    content = gzip.compress(json.dumps(data).encode(), compresslevel=6, mtime=0)
    return base64.b64encode(content).decode()


def _dagre() -> str:
    """Returns dagre with its licence, less the note that makes a debugger ask for a source map."""
    code = re.sub(r"(?m)^//# sourceMappingURL=.*$", "", _read("dagre/dagre.min.js"))
    code = code.replace("\x01", r"\x01")  # Its strings hold this raw, which HTML does not allow.
    return f"/*\n{_read('dagre/LICENSE')}*/\n{code}"


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(f"page/{name}").read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """Returns the hash by which the page's content security policy allows a script or a style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
