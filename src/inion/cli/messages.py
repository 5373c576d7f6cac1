"""Rendering the library's messages for the terminal, with options in place of keywords."""

import ast
import json
import re
from functools import cache
from typing import Any

import typer

from inion.core.errors import escape_control_characters

_KEYWORD_PATTERN = re.compile(r"`([a-z_][a-z0-9_]*)(?:=([^`]+))?`")
# Keywords whose option has another name.
_OPTION_NAMES = {"n_jobs": "--jobs", "random_state": "--seed", "settings": "--set"}


_apps: list[typer.Typer] = []


def register_app(app: typer.Typer) -> None:
    """Declare the application whose options replace keywords."""
    _apps.append(app)


def print_message(message: object) -> None:
    typer.echo(format_message(str(message)))


def format_message(message: str) -> str:
    """Escape control characters, and render each `keyword` or `keyword=value` as its option.

    A keyword that no command has as an option is left unchanged.
    """
    return escape_control_characters(_KEYWORD_PATTERN.sub(_format_option, message))


def _format_option(match: re.Match[str]) -> str:
    keyword, source = match.groups()
    option = _OPTION_NAMES.get(keyword, "--" + keyword.replace("_", "-"))
    if option not in _collect_options(_apps[-1]):
        return match[0]
    if source is None:
        return option
    try:
        value = ast.literal_eval(source)
    except (ValueError, SyntaxError):  # a placeholder, such as NAME
        value = source
    if isinstance(value, bool):
        return option if value else option.replace("--", "--no-", 1)
    return f"{option} {_format_value(value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_format_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return json.dumps(value) if isinstance(value, bool | None) else str(value)


@cache
def _collect_options(app: typer.Typer) -> frozenset[str]:
    group: Any = typer.main.get_command(app)
    parameters = (parameter for command in group.commands.values() for parameter in command.params)
    return frozenset(option for parameter in parameters for option in parameter.opts)
