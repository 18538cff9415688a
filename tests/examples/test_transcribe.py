import json
import shutil

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models

import graphcore as gx
from examples import hub, transcribe, whisper
from examples.whisper import RATE

END, START, ENGLISH, FRENCH, TRANSCRIBE, PLAIN = range(20, 26)
CONFIG = {
    "model_type": "whisper",
    "d_model": 16,
    "num_mel_bins": 8,
    "vocab_size": 26,
    "max_source_positions": 25,
    "max_target_positions": 12,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")},
}
SETTINGS = {
    "eos_token_id": END,
    "decoder_start_token_id": START,
    "lang_to_id": {"<|en|>": ENGLISH, "<|fr|>": FRENCH},
    "task_to_id": {"transcribe": TRANSCRIBE},
    "no_timestamps_token_id": PLAIN,
    "suppress_tokens": [END, START],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny random Whisper, which hears half a second and never ends its text."""
    folder, g, rng = tmp_path_factory.mktemp("whisper"), gx.Graph(), np.random.default_rng(0)
    model = {
        "model.encoder": whisper.Encoder(g, CONFIG),
        "model.decoder": whisper.Decoder(g, CONFIG),
    }
    weights = {name: rng.normal(0, 0.5, v.shape) for name, v in gx.state_dict(model).items()}
    save_file({name: np.float16(w) for name, w in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "generation_config.json").write_text(json.dumps(SETTINGS))
    words = models.WordLevel({f"w{token}": token for token in range(26)}, "w0")
    Tokenizer(words).save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def transcriber(folder):
    return transcribe.Transcriber(folder, "numpy")


def tone(hertz, seconds, rate=RATE):
    return np.float32(np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate) / 2)


def test_the_spectrogram_is_that_of_numpys_fourier_transform():
    sound = np.random.default_rng(0).standard_normal(1600, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 200, "reflect"), 400)[:-1:160]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    expected = (np.log10(whisper.mel_filters(8) @ power.T) + 4) / 4
    found = whisper.log_mel(gx.Graph().constant(sound), 8).eval()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_cached_tokens_are_those_of_reading_the_whole_text_each_time(transcriber):
    found = transcriber.transcribe(tone(440, 0.3), "fr")
    ids = [START, FRENCH, TRANSCRIBE, PLAIN]
    while len(ids) < 12:
        ids.append(int(transcriber.decode(ids=ids, past=0)[:END].argmax()))
    assert found == ids[4:]


def test_each_clip_moves_to_the_decoder_and_replaces_the_last(transcriber):
    def scores(hertz):
        transcriber.listen(tone(hertz, 0.5))
        return transcriber.decode(ids=[START], past=0)

    low, high, again = scores(200), scores(3000), scores(200)
    assert np.abs(low - high).max() > 1e-3
    np.testing.assert_array_equal(low, again)
    assert transcriber.prompt(None)[1] == ENGLISH + low[[ENGLISH, FRENCH]].argmax()
    with pytest.raises(gx.GraphError, match="transfer_data moved its data"):
        transcriber.encoded.get()


def test_the_text_ends_at_the_end_token(transcriber):
    transcriber.settings["suppress_tokens"] = list(range(1, END))
    transcriber.settings["begin_suppress_tokens"] = [END]
    transcriber.decode = lambda ids, past: np.arange(26.0)
    assert transcriber.transcribe(tone(440, 0.1), "en") == [0]


@pytest.mark.parametrize(("rate", "kind"), [(8000, "PCM_U8"), (44100, "PCM_24"), (RATE, "FLOAT")])
def test_channels_are_mixed_and_the_rate_is_changed(rate, kind, tmp_path):
    channels = np.stack([tone(440, 2.5, rate), tone(300, 2.5, rate)], axis=1)
    soundfile.write(tmp_path / "a.wav", channels, rate, kind)
    found = np.concatenate(list(transcribe.read_sound(tmp_path / "a.wav")))
    expected = (tone(440, 2.5) + tone(300, 2.5)) / 2
    np.testing.assert_allclose(found[100:-100], expected[100:-100], atol=0.01)


def test_a_long_sound_is_cut_in_its_pauses_and_loses_nothing():
    sound = tone(440, 2.5)
    sound[13_000:13_200] = sound[25_000:25_200] = 0
    clips = list(transcribe.clips(iter(np.array_split(sound, 3)), RATE))
    np.testing.assert_allclose(
        np.cumsum([len(c) for c in clips]), [13_100, 25_100, 40_000], atol=25
    )
    np.testing.assert_array_equal(np.concatenate(clips), sound)


def test_it_prints_a_line_for_each_clip_that_is_not_silent(folder, tmp_path, capsys):
    soundfile.write(tmp_path / "a.flac", np.pad(tone(440, 0.6), (0, RATE)), RATE)
    transcribe.main(tmp_path / "a.flac", str(folder), backend="numpy")
    assert [len(line.split()) for line in capsys.readouterr().out.splitlines()] == [8, 8]


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda path: path.write_text("words"), "cannot read .*a.wav as sound"),
        (lambda path: path.touch(), "cannot read .*a.wav as sound"),
        (lambda path: soundfile.write(path, [], RATE), "a.wav holds no sound"),
        (lambda path: soundfile.write(path, [0, np.nan], RATE, "FLOAT"), "not finite"),
    ],
)
def test_an_unreadable_sound_is_refused(write, complaint, folder, tmp_path):
    write(tmp_path / "a.wav")
    with pytest.raises(hub.ModelError, match=complaint):
        transcribe.main(tmp_path / "a.wav", str(folder))


@pytest.mark.parametrize(
    ("settings", "asked", "expected"),
    [
        ({"language": "French"}, None, [FRENCH, TRANSCRIBE]),
        ({"language": "<|fr|>", "task": "translate"}, None, [FRENCH, 19]),
        ({"language": "fr", "task": "translate"}, "en", [ENGLISH, 19]),
        ({"forced_decoder_ids": [[1, FRENCH], [2, 19], [3, PLAIN]]}, None, [FRENCH, 19]),
        ({"forced_decoder_ids": [[1, None], [2, 19]]}, None, [ENGLISH, 19]),
        ({"forced_decoder_ids": [[1, FRENCH], [2, 19]]}, "en", [ENGLISH, TRANSCRIBE]),
    ],
)
def test_the_models_language_and_task_are_obeyed(transcriber, settings, asked, expected):
    transcriber.settings |= settings | {"task_to_id": {"transcribe": TRANSCRIBE, "translate": 19}}
    transcriber.decode = lambda ids, past: np.eye(26)[ENGLISH]
    assert transcriber.prompt(asked) == [START, *expected, PLAIN]


@pytest.mark.parametrize(
    ("file", "settings", "name"),
    [
        ("config.json", CONFIG | {"activation_function": "relu"}, "activation_function"),
        ("generation_config.json", SETTINGS | {"return_timestamps": True}, "return_timestamps"),
        ("generation_config.json", SETTINGS | {"num_beams": 5}, "num_beams"),
        ("preprocessor_config.json", {"hop_length": 80}, "hop_length"),
    ],
)
def test_a_setting_that_is_not_built_is_refused(folder, tmp_path, file, settings, name):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text(json.dumps(settings))
    with pytest.raises(hub.ModelError, match=f"{file} sets {name} to"):
        transcribe.Transcriber(tmp_path, "numpy")


def test_an_unknown_language_or_architecture_is_refused(transcriber, tmp_path):
    with pytest.raises(hub.ModelError, match="'xx' is not one of the model's languages: en, fr"):
        transcriber.prompt("xx")
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    with pytest.raises(hub.ModelError, match="'wav2vec2' is not Whisper"):
        transcribe.Transcriber(tmp_path, "numpy")


def test_a_copy_of_the_embedding_loads_and_damaged_weights_are_refused(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    weights = load_file(folder / "model.safetensors")
    weights["proj_out.weight"] = weights["model.decoder.embed_tokens.weight"].copy()
    weights["model.decoder.layer_norm.bias"] = np.full(16, np.nan, "float16")
    save_file(weights, tmp_path / "model.safetensors")
    transcriber = transcribe.Transcriber(tmp_path, "numpy")
    with pytest.raises(hub.ModelError, match="not finite"):
        transcriber.transcribe(tone(440, 0.1), "en")
