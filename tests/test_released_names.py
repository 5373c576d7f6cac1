"""Names that version 0.2.0 shows in `help()` but not in its manual still exist."""

from importlib import import_module
from operator import attrgetter

import pytest

RELEASED_NAMES = {
    "inion": "LiveDecoder.feed LiveDecoder.expire LiveSelector.feed LiveSelector.expire",
    "inion.io.simulation": "CODES KEYPAD Observer.see simulate",
    "inion.paradigms": "PARADIGMS Member Paradigm paradigm_of",
    "inion.evaluation.recipes": "RECIPES run_recipe",
    "inion.speller.language": "Language.forecast TextEntry.keys_for TextEntry.next_key",
}


@pytest.mark.parametrize("module_name", RELEASED_NAMES)
def test_released_names_resolve(module_name):
    module = import_module(module_name)
    for name in RELEASED_NAMES[module_name].split():
        assert attrgetter(name)(module) is not None
