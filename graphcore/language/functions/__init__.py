"""The functions on tensors, under NumPy's names. `graphcore` exports each module's `__all__`."""

from typing import TYPE_CHECKING

from graphcore.language.functions.contractions import *
from graphcore.language.functions.creation import *
from graphcore.language.functions.elementwise import *
from graphcore.language.functions.gathering import *
from graphcore.language.functions.joining import *
from graphcore.language.functions.padding import *
from graphcore.language.functions.rearranging import *
from graphcore.language.functions.reductions import *
from graphcore.language.functions.scans import *
from graphcore.language.functions.searching import *
from graphcore.language.functions.selecting import *
from graphcore.language.functions.shapes import *
from graphcore.language.functions.sorting import *

if not TYPE_CHECKING:  # Type checkers follow the imports above, but not a computed list.
    __all__ = [name for name, value in globals().items() if callable(value)]
