"""Messages name options as Python keywords. Here, and only here, those become flags."""

import re

from thetahat.errors import printable
from thetahat.messages import Option, spelled

_RENAMED = {"priors": "prior", "params": "param", "kind": "interval", "client": "scheduler"}
_KEYWORDS = (
    "at backend bins by chains column counts data ddof decimal device discrete draws encoding families family fixed "
    "keep_draws level link method methods missing n na not_na per_year proposal response sampler search seed series "
    "sheet skip start threads threshold truth warmup where years"
)
_NAME = "|".join([*_RENAMED, *_KEYWORDS.split()])
_QUOTED = r""" "[^"\n]*" | '[^'\n]*' """
_NUMBERS = r"-?\d+ (?:\.\d+)? (?:e[-+]?\d+)? | \[ \d+ (?:,\ \d+)* \]"
_MENTION = re.compile(
    rf"""
      \w+\( (?: [^()] | \([^()]*\) )* \)                 # Model text and quotations are the user's, and stay.
    | (?<![\w=]) (?: {_QUOTED} | `[^`\n]*` )
    | (?<![\w\[.-]) (?P<name>{_NAME}) =(?!=) (?P<value> {_QUOTED} | \{{[^{{}}]*\}} | {_NUMBERS} | True | False )?
    | (?: (?<=option\ ) | (?<=\ in\ )(?=params\b) | ^(?=\w+\ must\ be\ ) ) (?P<bare>{_NAME}) \b(?!=)
    """,
    re.VERBOSE,
)
_ENTRY = re.compile(rf"""["']?([^"'{{}}:,\s][^"':,]*)["']? \s*:\s* ({_QUOTED} | [^,}}]+)""", re.VERBOSE)


def _flag(name: str) -> str:
    return "--" + _RENAMED.get(name, name).replace("_", "-")


def _word(value: str) -> str:
    text = value[1:-1] if value[0] in "'\"" else value
    return text if re.fullmatch(r"[\w.=+-]+", text) else f'"{text}"'


def _respelled(match: re.Match[str]) -> str:
    name, value = match["name"] or match["bare"], match["value"]
    if name is None:
        return match[0]
    if name == "discrete":
        return "--continuous" if value == "False" else "--discrete"
    if value is None:
        return _flag(name)
    if value.startswith("["):  # A comma makes a list of even one line number.
        return f"{_flag(name)} {value[1:-1].replace(' ', '')}{'' if ',' in value else ','}"
    if not value.startswith("{"):
        return f"{_flag(name)} {_word(value)}"
    joint = " ~ " if name == "priors" else "="
    entries = [key + joint + each.strip("'\" ") for key, each in _ENTRY.findall(value)]
    return " ".join(f"{_flag(name)} {_word(entry)}" for entry in entries) or f"{_flag(name)} NAME=VALUE"


def _as_flag(option: Option) -> str:
    flag, value = _flag(option.name), option.value
    if option.name == "discrete" and value is False:
        return "--continuous"
    if value is None or value is True:
        return flag
    if isinstance(value, list):  # A comma makes a list of even one line number.
        return f"{flag} {_word(','.join(map(str, value)) + ',' * (len(value) == 1))}"
    if isinstance(value, dict):
        joint = " ~ " if option.name == "priors" else "="
        return " ".join(f"{flag} {_word(f'{key}{joint}{each}')}" for key, each in value.items())
    return f"{flag} {_word(str(value))}"


def as_flags(text: object) -> str:
    """Turn `missing="drop"` into `--missing drop`, and `priors={"a": "flat"}` into `--prior "a ~ flat"`."""
    return printable(_MENTION.sub(_respelled, spelled(text, _as_flag)), keep="\n")
