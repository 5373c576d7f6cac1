"""Paradigms and their parts, stimuli, and the `Task` that a method receives."""

from importlib import import_module
from pkgutil import iter_modules

from inion.core.errors import check_choice
from inion.paradigms.paradigm import Member, Paradigm

__all__ = ["PARADIGMS", "Member", "Paradigm", "paradigm_of"]

_KINDS_PACKAGE = f"{__name__}.kinds"
PARADIGMS: dict[str, Paradigm] = {
    file.name: import_module(f"{_KINDS_PACKAGE}.{file.name}").PARADIGM
    for file in iter_modules(import_module(_KINDS_PACKAGE).__path__)
}


def paradigm_of(paradigm: str | Paradigm) -> Paradigm:
    if isinstance(paradigm, Paradigm):
        return paradigm
    check_choice("paradigm", paradigm, PARADIGMS)
    return PARADIGMS[paradigm]
