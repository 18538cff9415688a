import re

import pytest

from examples import digits
from graphcore.cli import main


def test_the_demo_learns_the_digits(capsys):
    digits.main()
    out = capsys.readouterr().out
    assert float(re.search(r"Held-out accuracy: ([\d.]+)% of 360", out)[1]) >= 96
    nodes, kernels = map(int, re.search(r"(\d+) after the passes, in (\d+) kernels", out).groups())
    assert 0 < kernels < nodes / 4
    assert "4,500 steps" in out


def test_the_backends_train_alike(capsys):
    losses = []
    for backend in ("numpy", "numba"):
        digits.main(backend, epochs=1)
        losses.append([*map(float, re.findall(r"([\d.]+) at the", capsys.readouterr().out))])
    assert len(losses[0]) == 2
    assert losses[1] == pytest.approx(losses[0], abs=2e-3)


def test_the_training_step_is_a_graphc_source(capfd):
    with pytest.raises(SystemExit, match="0"):
        main(["dump", f"{digits.__file__}:training_step"])
    assert capfd.readouterr().out.count("\nupdate ") == 12
