"""What a model's `generation_config.json` says about the choice of each token."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from examples import hub
from examples.settings import Settings

Logits = NDArray[np.float32]

ONLY = {
    "bad_words_ids": None,
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "num_beam_groups": 1,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "token_healing": False,
    "watermarking_config": None,
}
"""The settings that are not built here, and the value of each that changes nothing."""
ONLY_IN_DRAWS = {"epsilon_cutoff": 0, "eta_cutoff": 0, "min_p": 0, "top_h": None, "typical_p": 1}


def read_settings(folder: Path) -> Settings:
    """Older models hold these in `config.json`."""
    config, path = Settings.read(folder / "config.json"), folder / "generation_config.json"
    settings = Settings.read(path) if path.exists() else config
    settings.require(ONLY)
    settings.setdefault("eos_token_id", config.tokens("eos_token_id"))
    return settings


def adjusted(logits: Logits, ids: Sequence[int], written: int, settings: Settings) -> Logits:
    """The scores of the token after `ids`, of which the last `written` are the model's own."""
    hub.check_finite(logits)
    scores = logits.copy()
    if (penalty := settings.get("repetition_penalty", 1)) != 1:
        if not isinstance(penalty, int | float) or not penalty > 0:
            raise hub.ModelError(f"the model's repetition_penalty must be above 0, not {penalty!r}")
        seen = list(set(ids))
        scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)

    banned = list(settings.tokens("suppress_tokens"))
    if not written:
        banned += settings.tokens("begin_suppress_tokens")
    least = settings.size("min_length", 0, least=0) - (len(ids) - written)
    if written < (
        settings.size("min_new_tokens", least=0) if "min_new_tokens" in settings else least
    ):
        banned += settings.tokens("eos_token_id")
    if 0 < (size := settings.size("no_repeat_ngram_size", 0, least=0)) <= len(ids):
        ngrams = np.lib.stride_tricks.sliding_window_view(np.array(ids), size)
        banned += ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(1), -1].tolist()
    scores[[token for token in banned if token < len(scores)]] = -np.inf
    return scores
