"""The subscripts of a contraction, which are parsed when its node is made."""

import re

from graphcore.errors import ShapeError


class Subscripts(str):
    """Text such as `"ab,bc->ac"`, with its parts."""

    labels: tuple[str, str, str]
    """Those of the left operand, of the right one, and of the result."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", text)
        if not match:
            raise ShapeError(f"contract: malformed subscripts {text!r}")
        self.labels = match[1], match[2], match[3]
