"""Writes down the speech in a sound file, with a published Whisper model.

Run it with `python examples/transcribe.py FILE`. The model itself is in `whisper.py`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import graphcore as gx
from graphcore import nn

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import decoding, hub
from examples.settings import Settings
from examples.whisper import HOP, RATE, WINDOW, Decoder, Encoder
from examples.whisper_prompt import prompt

SILENCE = 1e-4
"""A clip that stays below this, -80 dB, is passed over: the model would make up words for it."""
ONLY = {"activation_function": "gelu", "is_causal": True, "quantization_config": None}
"""The settings that are not built here, and the value of each that changes nothing."""
ONLY_IN_DECODING = {
    "compression_ratio_threshold": None,
    "condition_on_prev_tokens": False,
    "logprob_threshold": None,
    "no_speech_threshold": None,
    "return_timestamps": False,
}
ONLY_IN_FEATURES = {
    "dither": 0,
    "hop_length": HOP,
    "n_fft": WINDOW,
    "padding_side": "right",
    "padding_value": 0,
    "sampling_rate": RATE,
}
SETTINGS = "config.json", "generation_config.json", "preprocessor_config.json"


def read_config(folder: Path) -> tuple[Settings, Settings]:
    """The settings of the model, and those of its decoding."""
    config = Settings.read(folder / "config.json")
    if (name := config.get("model_type") or config.get("architecture")) != "whisper":
        raise hub.ModelError(f"the architecture {name!r} is not Whisper")
    config.require(ONLY)
    if (path := folder / "preprocessor_config.json").exists():
        seconds = 2 * HOP * config.size("max_source_positions") / RATE
        sizes = {"feature_size": config["num_mel_bins"], "chunk_length": seconds}
        Settings.read(path).require(ONLY_IN_FEATURES | sizes)
    settings = decoding.read_settings(folder)
    settings.require(ONLY_IN_DECODING)
    settings.setdefault("forced_decoder_ids", config.get("forced_decoder_ids", []))
    return config, settings


class Transcriber:
    """The encoder and the decoder, each in a graph of its own."""

    def __init__(self, folder: Path, backend: str) -> None:
        config, self.settings = read_config(folder)
        self.samples = 2 * HOP * config["max_source_positions"]
        self.context = config["max_target_positions"]

        ears, g = gx.Graph(), gx.Graph()
        encoder, decoder = Encoder(ears, config), Decoder(g, config)
        head = decoder.embed_tokens  # Some checkpoints hold it twice, though it is tied.
        if not config.get("tie_word_embeddings", True):
            head = nn.Embedding(g, config["vocab_size"], config["d_model"])
        parts = {"model.encoder": encoder, "model.decoder": decoder, "proj_out": head}
        gx.load_weights(parts, folder, cast=True)

        self.encoded = encoder(ears.input("sound", (self.samples,)))
        self.encode = ears.compile(keep=[self.encoded], backend=backend)

        # Every token attends to the same keys and values of the sound, so they are graph state.
        self.received = g.state("received", np.zeros(self.encoded.shape, "float32"))
        made = [layer.encoder_attn.memory(self.received) for layer in decoder.layers]
        heard = [[g.state("heard", np.zeros(x.shape, "float32")) for x in pair] for pair in made]
        updates = [dict(zip(*pairs, strict=True)) for pairs in zip(heard, made, strict=True)]
        self.remember = g.compile(updates=updates, backend=backend)

        heads = config["decoder_attention_heads"]
        caches = [nn.KVCache(g, 1, heads, self.context, config["d_model"] // heads) for _ in heard]
        hidden = decoder(g.input("ids", ("new",), "int64"), heard, caches, g.dim("past"))
        self.decode = g.compile(nn.linear(hidden, head.weight), backend=backend)

    def listen(self, clip: Any) -> None:
        """Readies the decoder for a clip of up to `samples`."""
        self.encode(np.pad(clip, (0, self.samples - len(clip))))
        gx.transfer_data([self.encoded], [self.received])
        self.remember()

    def prompt(self, language: str | None) -> list[int]:
        """The tokens that ask for the text: by default, a transcript in the language heard."""
        return prompt(self.settings, language, lambda start: self.decode(ids=[start], past=0))

    def transcribe(self, clip: Any, language: str | None = None) -> list[int]:
        """The likeliest token at each step, until the text ends or is as long as it may be."""
        self.listen(clip)
        settings, ids, past = self.settings, self.prompt(language), 0
        first, ends = len(ids), settings.tokens("eos_token_id")
        if not ends:
            raise hub.ModelError("the model's settings have no 'eos_token_id'")
        most = settings.size("max_new_tokens", settings.size("max_length", self.context))
        while len(ids) < min(first + most, self.context):
            scores = self.decode(ids=ids[past:], past=past)
            scores = decoding.adjusted(scores, ids, len(ids) - first, settings)
            if (best := int(scores[: max(ends) + 1].argmax())) in ends:  # The rest are not text.
                break
            ids, past = [*ids, best], len(ids)
        return ids[first:]


def read_sound(path: Path) -> Iterator[Any]:
    """The file in one channel at the model's rate, a second at a time."""
    import soundfile
    import soxr

    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            if not file.frames:
                raise hub.ModelError(f"{path} holds no sound")
            resampler = soxr.ResampleStream(file.samplerate, RATE, 1)
            while len(block := file.read(file.samplerate, "float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise hub.ModelError(f"{path} has samples that are not finite")
                yield resampler.resample_chunk(block.mean(1))
            yield resampler.resample_chunk(np.zeros(0, "float32"), last=True)
    except soundfile.LibsndfileError as error:
        raise hub.ModelError(f"cannot read {path} as sound: {error.error_string}") from None


def clips(blocks: Iterator[Any], samples: int) -> Iterator[Any]:
    """Cuts a sound into clips of up to `samples`, each at the quietest place in its last third."""
    held, pause = np.zeros(0, "float32"), samples // 100  # A gap between words is shorter.
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > samples:
            start = samples * 2 // 3
            energy = np.cumsum(np.square(held[start:samples], dtype=float))
            cut = start + int((energy[pause:] - energy[:-pause]).argmin()) + pause // 2
            yield held[:cut]
            held = held[cut:]
    yield held


def main(
    file: Annotated[Path, typer.Argument(help="WAV, FLAC, Ogg or MP3, of any rate and length.")],
    model: Annotated[str, typer.Option(help="A name or a folder.")] = "openai/whisper-tiny",
    language: Annotated[
        str | None, typer.Option(help="Such as en; else the model's, or detected.")
    ] = None,
    backend: str = "numba",
) -> None:
    """Print the speech in a sound file, a line for each clip of up to 30 seconds."""
    # A bad file, or another kind of model, is refused before the weights are downloaded.
    next(read_sound(file))
    read_config(hub.fetch(model, *SETTINGS))
    folder = hub.fetch(model, *SETTINGS, "tokenizer.json", *hub.WEIGHTS)
    with hub.stage("Compiling"):
        transcriber = Transcriber(folder, backend)
    tokenizer = hub.read_tokenizer(folder)
    for clip in clips(read_sound(file), transcriber.samples):
        if np.abs(clip).max(initial=0) >= SILENCE:
            print(tokenizer.decode(transcriber.transcribe(clip, language)).strip(), flush=True)


if __name__ == "__main__":
    hub.run(main)
