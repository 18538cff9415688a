"""Packs the descriptions of a compilation's steps, and the files of `page/`, into one HTML page."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
import linecache
import re
from collections.abc import Sequence
from importlib import resources
from string import Template

from graphcore.drawing.description import Description, group_titles

SCRIPTS = ("dom", "step", "boxes", "layout", "drawing", "camera", "details", "search", "main")
"""Ours, in the order that they load. They share one global scope."""


def format_html(title: str, steps: Sequence[tuple[str, Description]]) -> str:
    """Builds the page. The model is not in the markup: a script decodes it, and shows text."""
    scripts = [_dagre(), *(f"\n{_read(f'{name}.js')}" for name in SCRIPTS)]
    style = f"\n{_read('page.css')}"
    allowed = " ".join(map(_digest, scripts))
    return Template(_read("page.html")).substitute(
        policy=f"default-src 'none'; script-src {allowed}; style-src {_digest(style)}",
        style=style,
        data=_packed(title, steps),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _packed(title: str, steps: Sequence[tuple[str, Description]]) -> str:
    """Compresses the steps. Many kernels have the same code, so each text is stored once."""
    texts: dict[str, int] = {}
    quoted: dict[str, str] = {}
    shown = []
    for name, description in steps:
        step = description | {"name": name, "titles": group_titles(description)}
        step["kernels"] = [
            kernel
            | {k: texts.setdefault(kernel[k], len(texts)) for k in ("loops", "code") if k in kernel}
            for kernel in description.get("kernels", ())
        ]
        shown.append(step)
        for source in (node["source"] for node in description["nodes"]):
            if source and source["file"].endswith(".py"):
                file, line = source["file"], source["line"]
                quoted[f"{file}:{line}"] = linecache.getline(file, line).strip()
    data = json.dumps({"title": title, "steps": shown, "texts": list(texts), "lines": quoted})
    return base64.b64encode(gzip.compress(data.encode(), compresslevel=6, mtime=0)).decode()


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
