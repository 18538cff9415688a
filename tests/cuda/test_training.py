"""The demo, trained for an epoch on the device and by the reference."""

import re

import pytest

from examples import digits


def test_the_demo_trains_as_it_does_on_the_reference(capsys):
    losses = {}
    for backend in ("numpy", "cuda"):
        digits.main(backend, epochs=1)
        losses[backend] = [*map(float, re.findall(r"([\d.]+) at the", capsys.readouterr().out))]
    first, last = losses["numpy"]
    assert last < first
    assert losses["cuda"] == pytest.approx([first, last], abs=2e-3)
