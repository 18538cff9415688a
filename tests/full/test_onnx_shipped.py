"""Models of speech run as their makers ship them, at several lengths from one compile."""

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from numpy.testing import assert_allclose

import graphcore as gx
from benchmarks.model_files import from_hub, from_wheel
from benchmarks.workload import all_workloads
from examples import hub, speak, transcribe
from graphcore.formats.onnx import load_onnx
from graphcore.formats.onnx.origin import OnnxOrigin

RNG = np.random.default_rng(0)


def agree(path, feeds, tolerance):
    program, session = gx.load(path).compile(), onnxruntime.InferenceSession(path)
    names = {value.name for value in session.get_inputs()}
    for feed in ({k: x for k, x in feed.items() if k in names} for feed in feeds):
        for ours, theirs in zip(program(feed).values(), session.run(None, feed), strict=True):
            assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max(), strict=True)


def silero(name):
    return from_wheel("silero-vad", "6.2.3", f"silero_vad/data/silero_vad{name}.onnx")()


@pytest.mark.parametrize("name", ["", "_16k_op15", "_half", "_op18_ifless", "_openvino_16k"])
def test_silero_detects_speech(name, monkeypatch):
    monkeypatch.delattr(OnnxOrigin, "imported")  # The first graph has to serve every call.
    sizes = [(1, 576, 16000), (1 if "openvino" in name else 3, 576, 16000)]
    sizes += [(2, 288, 8000)] * (name in ("", "_op18_ifless"))
    feeds = [
        {
            "input": RNG.standard_normal((batch, length), np.float32) / 10,
            "state": RNG.standard_normal((2, batch, 128), np.float32) / 10,
            "sr": np.array(rate),
        }
        for batch, length, rate in sizes
    ]
    agree(silero(name), feeds, 1e-4)


def test_silero_takes_a_whole_sequence():
    h, c = RNG.standard_normal((2, 1, 1, 128), np.float32) / 10
    sounds = (RNG.standard_normal((n, 576), np.float32) / 10 for n in (1, 7, 40))
    agree(silero("_16k_sequence"), [{"input": x, "h": h, "c": c} for x in sounds], 1e-4)


def test_paddleocr_reads_lines_that_are_lower_than_its_last_pool():
    lines = (RNG.standard_normal((1, 3, 32, width), np.float32) for width in (100, 160))
    agree(all_workloads()["ppocr-rec"].file(), [{"x": x} for x in lines], 1e-3)


def test_piper_speaks():
    data = all_workloads()["piper"].data()
    voice = from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    feeds = [
        data | {"input": data["input"][:, :n], "input_lengths": np.array([n])} for n in (3, 25)
    ]
    agree(voice(), feeds, 1e-3)


def test_kokoro_agrees_but_for_the_phases_of_rounding_noise():
    """It takes the phases of a spectrum that is in places rounding noise, so those are fed."""
    model = onnx.load(from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")())
    name = "/decoder/decoder/generator/Concat_3_output_0"
    model.graph.output.add(name=name)
    session, g = onnxruntime.InferenceSession(model.SerializeToString()), load_onnx(model)
    (sound, spectrum), data = g.outputs.values(), all_workloads()["kokoro"].data()
    fed = g.input("spectrum", (1, 22, "frames"))
    program = g.compile([gx.substitute(sound, {spectrum: fed.reshape(spectrum.shape)}), spectrum])

    def as_complex(x):
        return x[:, :11] * np.exp(1j * x[:, 11:])

    for length in 4, 13:
        feed = data | {"input_ids": data["input_ids"][:, :length]}
        their_sound, their_spectrum = session.run(None, feed)
        our_sound, our_spectrum = program(feed | {"spectrum": their_spectrum})
        assert_allclose(our_sound, their_sound, 0, 1e-3 * np.abs(their_sound).max(), strict=True)
        theirs = as_complex(their_spectrum)
        assert_allclose(as_complex(our_spectrum), theirs, 0, 1e-2 * np.abs(theirs).max())


def test_what_the_example_speaks_is_understood(tmp_path, capsys):
    speak.main("Good morning. The weather is very nice today.", path := tmp_path / "said.wav")
    assert soundfile.info(path).samplerate == 22050
    transcribe.main(path, language="en")
    assert "the weather is very nice today" in capsys.readouterr().out.lower()


def test_the_example_splits_a_long_sentence_and_refuses_bad_input(tmp_path):
    config = hub.read_json(speak.voice_file("en_US-ljspeech-medium").with_suffix(".onnx.json"))
    parts = speak.sentences("word " * 300, config)
    assert len(parts) > 1
    assert max(map(len, parts)) <= 2 * speak.MAX_PHONEMES + 3
    with pytest.raises(hub.ModelError, match="cannot read the text"):
        speak.sentences("caf\udce9", config)
    with pytest.raises(hub.ModelError, match="as 'zz'"):
        speak.sentences("Hello", {**config, "espeak": {"voice": "zz"}})
    with pytest.raises(hub.ModelError, match="a folder that exists"):
        speak.main("Hello", tmp_path / "absent" / "said.wav")
