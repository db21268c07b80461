"""Messages name options as Python keywords. Here, and only here, those become flags."""

import re

from thetahat.cli.flags import BY_KEYWORD
from thetahat.errors import printable
from thetahat.messages import Option, spelled


def _word(text: str) -> str:
    return text if re.fullmatch(r"[\w.,=+-]+", text) else f'"{text}"'


def _as_flag(option: Option) -> str:
    flag, value = BY_KEYWORD.get("interval" if option.name == "kind" else option.name), option.value
    if flag is None:  # Only Python has this option.
        return str(option)
    name = next(each for each in (flag.secondary_opts * (value is False) or flag.opts) if each.startswith("--"))
    if value is None or isinstance(value, bool):
        return name
    if isinstance(value, dict):
        words = [f"{key}{' ~ ' if option.name == 'priors' else '='}{each}" for key, each in value.items()]
    else:
        words = list(map(str, value)) if isinstance(value, list) else [str(value)]
    if isinstance(value, list) and not flag.multiple:  # A comma makes a list of even one line number.
        words = [",".join(words) + "," * (len(words) == 1)]
    return " ".join(f"{name} {_word(each)}" for each in words)


def as_flags(text: object) -> str:
    """Turn `missing="drop"` into `--missing drop`, and `priors={"a": "flat"}` into `--prior "a ~ flat"`."""
    return printable(spelled(text, _as_flag), keep="\n")
