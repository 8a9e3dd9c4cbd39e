"""Rewriting the Python arguments in a message, such as `missing="drop"`, as command options.

The library words all advice as `name=value`, and quotes users' text with `repr`. Quoted text and
the arguments of calls such as `pandas.read_csv(path, sep=";")` are left as they are.
"""

import ast
import re
import shlex
from collections.abc import Iterable
from typing import Any

import click

STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
BRACKETED = rf"[(\[{{](?:{STRING}|[^'\"()\[\]{{}}\n])*[)\]}}]"
VALUE = rf"(?:{STRING}|(?:range)?{BRACKETED}|(?:True|False|None|-?\d+(?:\.\d+)?)\b)"
CALL = rf"\w\((?:{STRING}|{BRACKETED}|[^'\"()\n])*\)"
RANGE = r"(?<!\S)range\(\d+, \d+(?:, [1-9]\d*)?\)"
# A name must stand alone, so that a path such as data/metric=cosine/ does not match.
ARGUMENT = (
    rf"(?<![^\s(])(?P<name>[a-z_]+)"
    rf"(?:(?P<equals>=)(?P<values>{VALUE}(?: or {STRING})*)?)?(?=[.,;:)]*(?:\s|$))"
)
TOKEN = re.compile(rf"(?<!\w){STRING}|{CALL}|(?P<range>{RANGE})|{ARGUMENT}")


def translate_advice(message: str, parameters: Iterable[click.Parameter]) -> str:
    """Return `message` with the arguments that are among `parameters` in command-line syntax."""
    options = {item.name: item for item in parameters if isinstance(item, click.Option)}

    def translate(match: re.Match[str]) -> str:
        """Return the replacement for one token."""
        if match["range"]:
            return _format_range(_parse_value(match["range"]))
        option = options.get(match["name"])
        # Without "=", only a name such as feature_dim is certain not to be an English word.
        if option is None or not (match["equals"] or "_" in match["name"]):
            return match[0]
        if not match["values"]:
            return option.opts[0]
        try:
            values = map(_parse_value, re.findall(VALUE, match["values"]))
            return " or ".join(_format_option(option, value) for value in values)
        except ValueError, SyntaxError, TypeError:
            return match[0]

    return TOKEN.sub(translate, message)


def _parse_value(text: str) -> Any:
    """Return the value of `text`, a Python literal or a call of `range`."""
    if not text.startswith("range"):
        return ast.literal_eval(text)
    return range(*ast.literal_eval(f"[{text.removeprefix('range')[1:-1]}]"))


def _format_option(option: click.Option, value: Any) -> str:
    """Return the shell words that set `option` to `value`."""
    flag = option.opts[0]
    if value is None or (value is False and option.is_flag and not option.secondary_opts):
        return f"no {flag}"
    if option.is_flag:
        return flag if value else option.secondary_opts[0]
    is_list = "," in (option.metavar or "") or isinstance(value, list | tuple)
    if isinstance(value, dict):
        pairs = [f"{_quote_item(key)}={item}" for key, item in value.items()]
        words = pairs if option.multiple else [",".join(pairs)]
    elif isinstance(value, range):
        words = [_format_range(value)]
    elif value is False:
        words = ["none"]
    elif is_list:
        words = [",".join(map(_quote_item, value if isinstance(value, list | tuple) else [value]))]
    else:
        words = [str(value)]
    return " ".join(f"{flag} {shlex.quote(word)}" for word in words)


def _format_range(values: range) -> str:
    """Return `values` as --k takes them, such as 10-400:10."""
    return f"{values.start}-{values.stop - 1}" + f":{values.step}" * (values.step > 1)


def _quote_item(item: Any) -> str:
    """Return a list `item`, in double quotes if it is a name that has a comma or is a number."""
    needs_quotes = isinstance(item, str) and re.search(r",|^-?\d+$", item)
    return f'"{item}"' if needs_quotes else str(item)
