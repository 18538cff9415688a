"""Times a language model's first token from a new process: `python -m benchmarks.first_token`.

It compares examples/generate.py with transformers, once both have started before.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from typing import Annotated

import typer

from examples import generate, hub, language_models

PROMPT = "Once upon a time"
TRANSFORMERS = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
_, folder, prompt = sys.argv
tokenizer = AutoTokenizer.from_pretrained(folder)
inputs = tokenizer(prompt, return_tensors="pt")
model = AutoModelForCausalLM.from_pretrained(folder)
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=1, do_sample=False)[0]), flush=True)
"""


def first_line(arguments: list[str]) -> float:
    """The seconds until Python has printed a line. The time that it takes to exit is left out."""
    start, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments], stdout=pipe, stderr=pipe) as process:
        assert process.stdout
        process.stdout.readline()
        seconds = time.perf_counter() - start
        _, log = process.communicate()
    if process.returncode:
        raise SystemExit(log.decode(errors="replace"))
    return seconds


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    rounds: Annotated[int, typer.Option(min=1)] = 5,
) -> None:
    """Print the median time to the first token, in Markdown."""
    folder = str(hub.fetch(model, *language_models.FILES, *hub.WEIGHTS))
    ours = [generate.__file__, "--model", folder, "--prompt", PROMPT, "--max-tokens", "1"]
    commands = ours, ["-c", TRANSFORMERS, folder, PROMPT]
    _, *times = ([*map(first_line, commands)] for _ in range(rounds + 1))
    medians = " | ".join(f"{statistics.median(each):.1f} s" for each in zip(*times, strict=True))
    print(f"| model | graphcore | transformers |\n|---|---|---|\n| {model} | {medians} |")


if __name__ == "__main__":
    hub.run(main)
