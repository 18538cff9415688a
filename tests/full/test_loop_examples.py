import re

import pytest

from examples import fit_ode, hmc


def numbers(name, text):
    return [float(x) for x in re.search(rf"{name}: ([-\d. ]+)", text)[1].split()]


def test_the_fit_recovers_the_rates(tmp_path, capsys):
    fit_ode.main(tmp_path / "fit.png", steps=600)
    assert numbers("Rates", capsys.readouterr().out) == pytest.approx(fit_ode.TRUE_RATES, rel=0.05)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_chain_has_the_moments_of_its_density(tmp_path, capsys):
    hmc.main(tmp_path / "chain.png")
    out = capsys.readouterr().out
    assert numbers("Means", out) == pytest.approx([0, 1], abs=0.05)
    assert numbers("Deviations", out) == pytest.approx([1, 1.5], abs=0.1)
    assert (tmp_path / "chain.png").read_bytes().startswith(b"\x89PNG")
