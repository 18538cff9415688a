"""Speaks a text into a WAV file, with a Piper voice's ONNX file as it is published.

Run it with `python examples/speak.py "Hello there." hello.wav`. How long each phoneme lasts is the
model's own prediction, so the length of the sound is a size that depends on data.
"""

import sys
import textwrap
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import graphcore as gx

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import hub

VOICES = "rhasspy/piper-voices"
START, GAP, END = "^", "_", "$"
"""The symbols that a voice was trained to find around its phonemes, and after each."""
PAUSE_SECONDS = 0.2
"""Between sentences."""
MAX_PHONEMES = 500
"""A longer sentence is spoken in parts, since attention's cost grows with the square of this."""


def voice_file(voice: str) -> Path:
    """The `.onnx` file at the path `voice`, or else the published one of that name."""
    if voice.endswith(".onnx"):
        return Path(voice).expanduser()
    folder = hub.fetch(VOICES, f"*/{voice}.onnx", f"*/{voice}.onnx.json")
    if (path := next(folder.rglob(f"{voice}.onnx"), None)) is None:
        raise hub.ModelError(f"{VOICES} has no voice {voice!r}")
    return path


def sentences(text: str, config: dict[str, Any]) -> list[list[int]]:
    """The ids of each sentence's phonemes, less any that the voice does not have."""
    from piper.phonemize_espeak import EspeakPhonemizer

    if (kind := config.get("phoneme_type", "espeak")) != "espeak":
        raise hub.ModelError(f"the voice takes phonemes of the kind {kind!r}, not eSpeak's")
    ids, language = config["phoneme_id_map"], config["espeak"]["voice"]
    try:
        spoken = EspeakPhonemizer().phonemize(language, text)
    except (RuntimeError, ValueError) as error:
        raise hub.ModelError(f"eSpeak cannot read the text as {language!r}: {error}") from None
    return [
        [at for x in (START, *part) if x in ids for at in ids[x] + ids[GAP]] + ids[END]
        for phonemes in spoken
        for part in textwrap.wrap("".join(phonemes), MAX_PHONEMES)
    ]


def main(
    text: str,
    output: Annotated[Path, typer.Argument(help="The WAV file to write.")],
    voice: Annotated[str, typer.Option(help="A name, or an .onnx file.")] = "en_US-ljspeech-medium",
    backend: str = "numba",
) -> None:
    """Speak a text into a WAV file."""
    import soundfile

    if output.suffix.lower() != ".wav":
        raise hub.ModelError(f"the name {output} must end in .wav")
    if output.is_dir() or not output.parent.is_dir():
        raise hub.ModelError(f"{output} must be a file in a folder that exists")
    path = voice_file(voice)
    config = hub.read_json(path.with_suffix(".onnx.json"))
    if not (spoken := sentences(text, config)):
        raise hub.ModelError("the text has nothing to say")
    with hub.stage("Compiling"):
        program = gx.load(path).compile(backend=backend)

    rate, sounds = config["audio"]["sample_rate"], []
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    speaker = {"sid": [0]} if "sid" in program.inputs else {}
    with hub.stage("Speaking"):
        for ids in spoken:
            results = program(input=[ids], input_lengths=[len(ids)], scales=scales, **speaker)
            sounds += [results["output"].ravel(), np.zeros(round(rate * PAUSE_SECONDS))]
    with output.open("wb") as file:
        soundfile.write(file, sound := np.concatenate(sounds), rate, format="WAV")
    print(f"{output}: {len(sound) / rate:.1f} s of speech")


if __name__ == "__main__":
    hub.run(main, "speech")
