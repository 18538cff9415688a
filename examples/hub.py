"""What the examples of published models share: finding a model's files, and showing progress.

To import it when run as a file, an example first puts the repository's root on its path:

    if not __package__:
        sys.path.insert(0, str(Path(__file__).parents[1]))
    from examples import hub
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import typer
from rich.console import Console

import graphcore as gx
from graphcore.formats.text_files import read_text

WEIGHTS = "model.safetensors", "model-*.safetensors", "model.safetensors.index.json"
"""The names of a checkpoint's weights, whole or in shards."""


class ModelError(gx.GraphError, ValueError):
    """A model cannot be found or used, or cannot take what it was given."""


def fetch(model: str, *patterns: str) -> Path:
    """The folder of a model: `model` itself, or the files of that name on Hugging Face.

    Only files that match `patterns` are downloaded, and the network is not asked a second time.
    """
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if folder.exists():
        raise ModelError(f"{model} is a file; name the model's folder")
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download
    from huggingface_hub.utils import httpx

    def snapshot(offline: bool) -> Path:
        return Path(snapshot_download(model, allow_patterns=[*patterns], local_files_only=offline))

    try:
        try:
            get_cached_repo_tree(model)  # Without this list, a part would pass for the whole.
            return snapshot(offline=True)
        except (errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
            return snapshot(offline=False)
    except errors.GatedRepoError:
        reason = "is gated: accept its terms on Hugging Face, and run `hf auth login`"
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        reason = "is neither a folder nor a public model on Hugging Face"
    except (errors.LocalEntryNotFoundError, httpx.HTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        reason = (
            "is not a folder, and cannot be downloaded from Hugging Face. "
            f"Check the name and the network, or name a folder that holds the model ({cause})"
        )
    raise ModelError(f"{model!r} {reason}")


def check_finite(scores: Any) -> None:
    """Without this, a damaged model would answer with its first class or token."""
    if not np.isfinite(np.max(scores)):
        raise ModelError("the model's scores are not finite, so its weights must be damaged")


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's files of settings. To look up one that it lacks is a `ModelError`."""

    class Settings(dict[str, Any]):
        def __missing__(self, key: str) -> Any:
            raise ModelError(f"{path} lacks the setting {key!r}")

    try:
        settings = json.loads(read_text(path), object_hook=Settings)
    except FileNotFoundError:
        raise ModelError(f"the model in {path.parent} has no {path.name}") from None
    except ValueError as error:
        raise ModelError(f"{path} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return settings


def read_tokenizer(folder: Path) -> Any:
    """The `tokenizers.Tokenizer` in a model's `tokenizer.json`."""
    from tokenizers import Tokenizer

    if not (path := folder / "tokenizer.json").exists():
        raise ModelError(f"the model in {folder} has no {path.name}")
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises no narrower kind.
        raise ModelError(f"{path} is not a tokenizer: {error}") from None


@contextmanager
def stage(doing: str) -> Iterator[None]:
    """Shows on standard error that a slow step is under way, and then how long it took."""
    console, start = Console(stderr=True, markup=False, highlight=False), time.perf_counter()
    with console.status(doing) if console.is_terminal else nullcontext():
        yield
    print(f"{doing}: {time.perf_counter() - start:.1f} s", file=sys.stderr)


def run(main: Callable[..., None], extra: str = "models") -> None:
    """Runs an example's command line. Bad input ends it with a message, and the status 1."""
    try:
        typer.run(main)
    except gx.GraphError as error:
        raise SystemExit(f"error: {error.message}") from None
    except OSError as error:
        raise SystemExit(f"error: {error}") from None
    except ModuleNotFoundError as error:
        hint = f'pip install -e ".[{extra}]"'
        raise SystemExit(f"error: {error}; the models' libraries come with: {hint}") from None
