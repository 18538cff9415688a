"""The pieces of HTML that a notebook is given. Each escapes its text, which may be a user's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

FRAME_PIXELS = 420
"""The height of a drawing: about a dozen nodes, with the next cell still in sight."""


def heading(text: str) -> str:
    return f'<pre style="margin: 0 0 4px; font-weight: bold">{escape(text)}</pre>'


def preformatted(text: str) -> str:
    return f'<pre style="margin: 0">{escape(text)}</pre>'


def table(rows: Sequence[Sequence[str]], sides: str, shares: Iterable[float] = ()) -> str:
    """Returns a table whose first row is its header. `sides` has `<` or `>` for each column.

    Each of `shares`, from 0 to 1, is drawn as a bar behind a row below the header.
    """
    bars = [0.0, *shares, *[0.0] * len(rows)]
    lines = []
    for at, row in enumerate(rows):
        tag, cells = "td" if at else "th", ""
        for side, text in zip(sides, row, strict=True):
            # In `code`, a notebook does not typeset what stands between dollar signs.
            align = "left" if side == "<" else "right"
            cells += f'<{tag} style="text-align: {align}; padding: 2px 8px">'
            cells += f'<code style="background: none">{escape(text)}</code></{tag}>'
        bar = f"background: linear-gradient(90deg, #4c8bf540 {bars[at]:.1%}, transparent 0)"
        lines.append(f'<tr style="{bar}">{cells}</tr>')
    return f"<table>{''.join(lines)}</table>"


def frame(page: str) -> str:
    """Embeds a whole page, whose scripts cannot reach the notebook."""
    style = f"width: 100%; height: {FRAME_PIXELS}px; border: 1px solid #8884"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'
