"""A model's files of settings. Each one that changes the result is obeyed, or refused by name."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from examples.hub import ModelError, read_json


class Settings(dict[str, Any]):
    """The settings in a file, or in one part of it. A setting of null counts as absent."""

    def __init__(self, file: str, given: Any) -> None:
        if not isinstance(given, Mapping):
            raise ModelError(f"the model's {file} must be an object, not {given!r}")
        super().__init__({name: value for name, value in given.items() if value is not None})
        self.file = file

    @classmethod
    def read(cls, path: Path) -> "Settings":
        return cls(path.name, read_json(path))

    def __missing__(self, name: str) -> Any:
        raise ModelError(f"the model's {self.file} has no {name!r}")

    def size(self, name: str, default: int | None = None, least: int = 1) -> int:
        value = self[name] if default is None else self.get(name, default)
        if type(value) is not int or value < least:
            raise ModelError(f"the model's {name} must be a number from {least} up, not {value!r}")
        return value

    def tokens(self, name: str) -> list[int]:
        """A setting that holds a token, a list of them, or none."""
        value = self.get(name, [])
        tokens = value if isinstance(value, list) else [value]
        if not all(type(token) is int and token >= 0 for token in tokens):
            raise ModelError(f"the model's {name} must be numbers, not {value!r}")
        return tokens

    def choice(self, name: str, choices: dict[Any, Any], default: Any = None) -> Any:
        value = self[name] if default is None else self.get(name, default)
        if value not in list(choices):
            known = ", ".join(map(str, choices))
            raise ModelError(f"the model's {name} is {value!r}, but this runs only: {known}")
        return choices[value]

    def require(self, only: Mapping[str, Any]) -> None:
        """Refuses each of these settings unless it is absent or has this value."""
        for name, needed in only.items():
            value = self.get(name, needed)
            if value != needed and not (needed is None and value in ([], {}, "")):
                runs = "without it" if needed is None else f"with {json.dumps(needed)}"
                raise ModelError(
                    f"the model's {self.file} sets {name} to {json.dumps(value)}, but this runs "
                    f"only {runs}; to run it so, change that in a copy of the model's folder"
                )
