import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion.core.errors import DataError, ParameterError
from inion.display.scenes import DEFAULT_KEYS
from inion.speller.language import Language, TextEntry, ngrams
from inion.speller.language.language_model import ENGLISH_PATH

GERMAN = "Ich möchte Wasser. Ich möchte schlafen. Ich habe Durst. Die Straße ist laut. " * 3


@pytest.fixture(scope="module")
def entry():
    return TextEntry(DEFAULT_KEYS)


def type_text(entry, goal, history=()):
    history = list(history)
    while (key := entry.next_key(entry.text(history), goal)) is not None:
        history.append(key)
        assert len(history) < 200
    return history


def test_english_model_is_small_and_predicts_unseen_text():
    text = "could you open the window. my sister is coming on tuesday"
    forecasts = (Language.english().forecast(text[:i]) for i in range(len(text)))
    bits = [-np.log2(f.characters[c]) for f, c in zip(forecasts, text, strict=True) if c != " "]
    assert np.mean(bits) < 2.5
    assert ENGLISH_PATH.stat().st_size < 1e6


def test_import_loads_neither_pyglet_nor_pylsl():
    code = "import sys, inion.speller.language; assert not {'pyglet', 'pylsl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.lists(st.sampled_from(DEFAULT_KEYS), max_size=30))
def test_prior_has_floor_for_any_history(entry, history):
    prior = entry.prior(history)
    assert list(prior) == list(DEFAULT_KEYS)
    assert sum(prior.values()) == pytest.approx(1)
    # The documented floor of `TextEntry.prior`. The decoder mixes in a further 5% of a uniform
    # prior, so a higher floor here would be applied twice.
    assert min(prior.values()) >= 0.01 / len(DEFAULT_KEYS) - 1e-12


@given(st.lists(st.sampled_from(DEFAULT_KEYS), max_size=8), st.text("abehio t7'.?", max_size=20))
def test_next_key_reaches_goal_from_any_history(entry, history, goal):
    goal = " ".join(goal.split())
    typed = entry.text(type_text(entry, goal, history))
    assert typed.replace(" ", "") == goal.replace(" ", "")


def test_suggestions_save_keystrokes_and_delete_undoes_one(entry):
    history = type_text(entry, "Thank you. How are you?")
    assert entry.text(history) == "thank you. how are you? "
    assert len(history) < 14
    assert entry.suggestions("thank ")["word1"] == "you"
    assert entry.text([*"THANK", "space", "Y", "word1", "delete"]) == "thank y"


def test_prior_supports_custom_keyboards():
    prior = TextEntry([*"abcdefghijklmnopqrstuvwxyz_", 1, 2]).prior(tuple("the_q"))
    assert max(prior, key=prior.get) == "u"
    panel = TextEntry(["left", "right", "stop"])
    assert set(panel.prior(("left",)).values()) == {1 / 3}
    assert type_text(panel, "stop left") == ["stop", "left"]
    assert panel.next_key("right ", "stop left") == "left"


def test_character_without_key_raises(entry):
    with pytest.raises(ParameterError, match="No key types 'é'"):
        type_text(entry, "café")


@pytest.mark.parametrize(
    ("text", "typed", "expected"),
    [(GERMAN, "Ich m", "ö"), ("Я хочу пить. Я хочу спать.", "я х", "о"),
     ("我想喝水。我想睡觉。", "我", "想"), ("मुझे पानी चाहिए। मुझे नींद चाहिए।", "म", "ु")],
)  # fmt: skip
def test_fit_supports_other_scripts(text, typed, expected):
    characters = Language.fit(text).forecast(typed).characters
    assert max(characters, key=characters.get) == expected


@given(st.text(max_size=40), st.text(max_size=10))
def test_forecast_is_normalised_for_arbitrary_text(text, typed):
    characters = Language.fit(f"a{text}").forecast(typed, 3).characters
    assert sum(characters.values()) == pytest.approx(1)
    assert min(characters.values()) >= 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_supports_common_encodings(tmp_path, encoding):
    (path := tmp_path / "mine.txt").write_text(GERMAN, encoding)
    assert Language.read(path).forecast("ich m", 2) == Language.fit(GERMAN).forecast("ich m", 2)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no word"), (b"PK\3\4\0\0word/document", "not plain text")]
)
def test_read_rejects_file_without_text(tmp_path, content, cause):
    (path := tmp_path / "mine.docx").write_bytes(content)
    with pytest.raises(DataError, match=f"mine.docx.*{cause}"):
        Language.read(path)


def test_ngrams_round_trip_within_quantisation(tmp_path):
    counted = ngrams.count_ngrams(GERMAN)
    ngrams.write_ngrams(counted, tmp_path / "packed.npz")
    stored = ngrams.read_ngrams(tmp_path / "packed.npz")
    for order in range(ngrams.ORDER):
        np.testing.assert_array_equal(stored.word_ids[order], counted.word_ids[order])
        np.testing.assert_allclose(
            stored.discounted_probabilities[order],
            counted.discounted_probabilities[order],
            rtol=0.14,
        )
