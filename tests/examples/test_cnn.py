import re

import numpy as np
from safetensors.numpy import load_file

from examples import cnn


def test_it_learns_the_digits_and_resumes_exactly(tmp_path, capsys, stopped_once):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    cnn.main(epochs=5, folder=whole)
    assert float(re.search(r"accuracy: ([\d.]+)% of 360", capsys.readouterr().out)[1]) >= 98
    assert (whole / "loss.png").read_bytes().startswith(b"\x89PNG")

    stopped_once(cnn.main, epochs=5, folder=broken)
    cnn.main(epochs=5, folder=broken)
    assert "after epoch 1\n" in capsys.readouterr().out
    np.testing.assert_equal(*(load_file(run / "checkpoint.safetensors") for run in (whole, broken)))
