"""Models of speech run as their makers ship them, at several lengths from one compile."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import graphcore as gx
from benchmarks.model_files import from_hub, from_wheel
from benchmarks.workload import all_workloads

RNG = np.random.default_rng(0)


def agree(path, feeds, tolerance):
    program, session = gx.load(path).compile(), onnxruntime.InferenceSession(path)
    names = {value.name for value in session.get_inputs()}
    for feed in ({k: x for k, x in feed.items() if k in names} for feed in feeds):
        for ours, theirs in zip(program(feed).values(), session.run(None, feed), strict=True):
            assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max(), strict=True)


@pytest.mark.parametrize("name", ["", "_16k_op15", "_half", "_op18_ifless"])
def test_silero_detects_speech(name):
    sizes = [(1, 576, 16000), (3, 576, 16000)] + [(2, 288, 8000)] * (name in ("", "_op18_ifless"))
    feeds = [
        {
            "input": RNG.standard_normal((batch, length), np.float32) / 10,
            "state": RNG.standard_normal((2, batch, 128), np.float32) / 10,
            "sr": np.array(rate),
        }
        for batch, length, rate in sizes
    ]
    agree(
        from_wheel("silero-vad", "6.2.3", f"silero_vad/data/silero_vad{name}.onnx")(), feeds, 1e-4
    )


def test_piper_speaks():
    data = all_workloads()["piper"].data()
    voice = from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    feeds = [
        data | {"input": data["input"][:, :n], "input_lengths": np.array([n])} for n in (3, 25)
    ]
    agree(voice(), feeds, 1e-3)
