"""The published whisper-tiny, against transformers."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from examples import hub, transcribe
from examples.whisper import RATE
from tests.full import speech

TEXT = (
    "This is a test of the speech recognition system. We will walk to the market in the morning, "
    "and then we will go to the library to read about the history of science. After that, the "
    "children are going to play in the garden, while their parents prepare dinner for the family. "
    "Tomorrow is another day, and everybody is looking forward to the beginning of the summer."
)


@pytest.fixture(scope="module")
def folder():
    return hub.fetch("openai/whisper-tiny", "*config.json", "tokenizer.json", *hub.WEIGHTS)


def test_logits_and_greedy_tokens_are_those_of_transformers(folder):
    clip = soxr.resample(speech.spoken(TEXT), speech.RATE, RATE)
    ours = transcribe.Transcriber(folder, "numba")
    tokens = ours.transcribe(clip)
    assert len(tokens) >= 64
    prompt = ours.prompt(None)
    assert prompt == ours.prompt("en")

    reference = WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(clip, sampling_rate=RATE, return_tensors="pt").input_features
    ids = prompt + tokens
    with torch.inference_mode():
        encoded = reference.model.encoder(features)
        expected = reference(encoder_outputs=encoded, decoder_input_ids=torch.tensor([ids]))
        assert tokens == reference.generate(encoder_outputs=encoded)[0].tolist()
    found = [ours.decode(ids=[token], past=past) for past, token in enumerate(ids)]
    np.testing.assert_allclose(found, expected.logits[0], rtol=0, atol=1e-3)


def test_it_writes_down_a_long_stereo_file(folder, tmp_path, capsys):
    first, last = map(speech.spoken, ["This is the first sentence.", "Thank you for listening."])
    sound = np.concatenate([first, np.zeros(70 * speech.RATE, "float32"), last])
    sound = soxr.resample(sound, speech.RATE, 44_100)
    soundfile.write(tmp_path / "long.wav", np.stack([sound, sound / 2], axis=1), 44_100)
    transcribe.main(tmp_path / "long.wav", str(folder))
    assert capsys.readouterr().out == "This is the first sentence.\nThank you for listening.\n"
