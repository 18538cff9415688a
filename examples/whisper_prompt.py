"""The first tokens of Whisper's text, which tell it the language and the task."""

from collections.abc import Callable
from typing import Any

from examples.hub import ModelError
from examples.settings import Settings

_NAMES = """
    afrikaans af, albanian sq, amharic am, arabic ar, armenian hy, assamese as, azerbaijani az,
    bashkir ba, basque eu, belarusian be, bengali bn, bosnian bs, breton br, bulgarian bg,
    burmese my, cantonese yue, castilian es, catalan ca, chinese zh, croatian hr, czech cs,
    danish da, dutch nl, english en, estonian et, faroese fo, finnish fi, flemish nl, french fr,
    galician gl, georgian ka, german de, greek el, gujarati gu, haitian ht, haitian creole ht,
    hausa ha, hawaiian haw, hebrew he, hindi hi, hungarian hu, icelandic is, indonesian id,
    italian it, japanese ja, javanese jw, kannada kn, kazakh kk, khmer km, korean ko, lao lo,
    latin la, latvian lv, letzeburgesch lb, lingala ln, lithuanian lt, luxembourgish lb,
    macedonian mk, malagasy mg, malay ms, malayalam ml, maltese mt, mandarin zh, maori mi,
    marathi mr, moldavian ro, moldovan ro, mongolian mn, myanmar my, nepali ne, norwegian no,
    nynorsk nn, occitan oc, panjabi pa, pashto ps, persian fa, polish pl, portuguese pt, punjabi pa,
    pushto ps, romanian ro, russian ru, sanskrit sa, serbian sr, shona sn, sindhi sd, sinhala si,
    sinhalese si, slovak sk, slovenian sl, somali so, spanish es, sundanese su, swahili sw,
    swedish sv, tagalog tl, tajik tg, tamil ta, tatar tt, telugu te, thai th, tibetan bo,
    turkish tr, turkmen tk, ukrainian uk, urdu ur, uzbek uz, valencian ca, vietnamese vi, welsh cy,
    yiddish yi, yoruba yo
"""
CODES = dict(entry.strip().rsplit(" ", 1) for entry in _NAMES.split(","))
"""The code of each language. Fine-tuned models often name theirs in English."""


def prompt(settings: Settings, language: str | None, scores: Callable[[int], Any]) -> list[int]:
    """The tokens that the settings ask for. `scores` of the first one tell the language heard."""
    start, plain = settings["decoder_start_token_id"], settings["no_timestamps_token_id"]
    language, languages = language or settings.get("language"), settings.get("lang_to_id", {})
    forced = [] if language or "task" in settings else _forced(settings)
    if not languages:
        if language:
            _token(language, {"<|en|>": start})
        settings.require({"task": "transcribe"})
        return [start, *(token for token in forced if token not in (None, plain)), plain]

    spoken, *rest = [token for token in forced if token != plain] or [None]
    if language:
        spoken = _token(language, languages)
    elif spoken is None:
        spoken = max(languages.values(), key=scores(start).__getitem__)
    rest = [token for token in rest if token is not None]
    rest = rest or [settings.choice("task", settings["task_to_id"], "transcribe")]
    return [start, spoken, *rest, plain]


def _token(language: Any, languages: dict[str, int]) -> int:
    name = str(language).lower().strip("<|>")
    if (token := languages.get(f"<|{CODES.get(name, name)}|>")) is None:
        known = ", ".join(token.strip("<|>") for token in languages)
        raise ModelError(f"{language!r} is not one of the model's languages: {known}")
    return token


def _forced(settings: Settings) -> list[Any]:
    """The tokens after the first, as older models give them. None leaves one open."""
    forced = settings.get("forced_decoder_ids", [])
    tokens = [pair[-1] for pair in forced if isinstance(pair, list) and pair]
    if forced != [[place, token] for place, token in enumerate(tokens, 1)]:
        raise ModelError(f"the model's forced_decoder_ids must count up from 1, but are {forced}")
    return tokens
