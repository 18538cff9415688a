"""Remembers the weights that ONNX's loader has untied, which version 1's checkpoints merge."""

from weakref import WeakKeyDictionary

from graphcore.runtime.variables import Slot

untied_from: WeakKeyDictionary[Slot, Slot] = WeakKeyDictionary()
"""For each weight that was split off, the one that used to serve for it too."""


def note_untied(copy: Slot, merged: Slot) -> None:
    untied_from[copy] = untied_from.get(merged, merged)
