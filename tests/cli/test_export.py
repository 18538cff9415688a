"""`graphc export`."""

from pathlib import Path

import pytest


def test_a_dim_takes_sizes_lists_and_ranges(graphc):
    dims = "--dim", "n=1,3..5", "--dim", "n=7-8,20.."
    result = graphc("export", "model.py:build", "-o", "out", *dims, "--name", "net")
    assert (result.code, result.out, result.err.count(" bytes\n")) == (0, "", 5)
    assert 'GX_NET_DIM_N, // "n": 1, 3..5, 7..8, 20 or more\n' in Path("out/model.h").read_text()


def test_state_is_picked_by_patterns(graphc, write):
    write("def build(): return x[:2] * g.parameter('a.w', [1.0, 2]) + g.parameter('b', [3.0, 4])")
    assert (
        "matches no variable" in graphc("export", "model.py:build", "-o", "m", "--state", "c").err
    )
    assert graphc("export", "model.py:build", "-o", "m", "--state", "a.*").code == 0
    header = Path("m/model.h").read_text()
    assert '{\n  GX_M_STATE_A_W, // "a.w": f32[2]\n  GX_M_STATES\n}' in header


@pytest.mark.parametrize("dim", ["n", "n=", "n=-1", "n=1:4", "n=4..1", "n=1,,2", "=3"])
def test_bad_sizes_are_bad_usage(graphc, dim):
    assert graphc("export", "model.py:build", "-o", "out", "--dim", dim).code == 2
    assert not Path("out").exists()
