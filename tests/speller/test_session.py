"""The closed loop on a virtual clock: pixels, EEG, decisions, text and files."""

import errno
import json
import os
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.core.errors import InionError, ParameterError
from inion.core.recording import make_array_reader
from inion.display.presenter import Presenter
from inion.display.scenes import Keyboard
from inion.display.window import Window
from inion.io.contents import Annotation
from inion.io.events.flashes import format_flash_marker, parse_marker
from inion.io.events.speller_log import apply_trial_log
from inion.io.stimulus_table import read_stimuli
from inion.live.decoding import LiveDecoder
from inion.live.selections import LiveSelector
from inion.speller.application import _choose_frame_clock, run_speller
from inion.speller.session import pages
from inion.speller.session.session_devices import SessionStopped
from inion.speller.session.spelling import SpellerSession
from inion.speller.settings import SpellerSettings
from inion.speller.simulated_user import SimulatedUser

OFFSCREEN_OPTIONS = {"offscreen": True, "size": (256, 144), "rest": 0.5}
PANEL_KEYS = ["A", "B", "C", "delete", "pause"]


@pytest.fixture
def spell(opengl, tmp_path):
    directories = (tmp_path / str(number) for number in count())

    def spell(text, paradigm="cvep", **options):
        spell.directory = next(directories)
        settings = SpellerSettings(
            spell.directory, paradigm, simulate=text, **OFFSCREEN_OPTIONS | options
        )
        return run_speller(settings)

    return spell


@pytest.fixture
def add_hook(monkeypatch):
    """Call `hook(self, ...)` before a method. A result other than None replaces the call."""

    def install_hook(owner, name, hook):
        method = getattr(owner, name)

        def call_with_hook(*arguments):
            result = hook(*arguments)
            return method(*arguments) if result is None else result

        monkeypatch.setattr(owner, name, call_with_hook)

    return install_hook


@pytest.fixture
def luminance(add_hook):
    """The luminance of the fixated key in each frame."""
    frames = []
    add_hook(SimulatedUser, "record_flip", lambda user, time: frames.append(user._luminance))
    return frames


def get_selected_keys(result):
    return [selection.key for selection in result.keys]


def matches_saved_stimuli(directory, luminance, n_frames=12):
    """Return whether the luminance after each recorded marker matches stimuli.csv."""
    stimuli, (recording,) = (
        read_stimuli(directory / "stimuli.csv"),
        inion.read(directory / "session.xdf"),
    )
    starts = np.rint(60 * recording.events.onset).astype(int)
    return all(
        np.array_equal(
            np.array(luminance[start:][:n_frames]) > 0.5, stimuli[label].frames(n_frames)
        )
        for label, start in zip(recording.events.label, starts, strict=True)
    )


@pytest.mark.parametrize("paradigm", ["ssvep", "cvep"])
def test_sentence_is_typed_without_calibration(spell, luminance, paradigm):
    result = spell("I am 42.", paradigm)
    assert (result.typed, result.error) == ("I am 42.", None)
    assert len(result.keys) <= 9 and result.seconds < 20
    assert matches_saved_stimuli(spell.directory, luminance)
    assert (spell.directory / "text.txt").read_text() == "I am 42.\n"


def test_frame_jitter_breaks_stimulus_match(spell, luminance, monkeypatch):
    draw, previous_frame, rng = Window.draw_frame, [np.zeros(0, bool)], np.random.default_rng(0)

    def draw_with_jitter(window, lit):
        draw(window, previous_frame[0] if rng.random() < 0.5 else lit)
        previous_frame[0] = lit

    monkeypatch.setattr(Window, "draw_frame", draw_with_jitter)
    spell("I am", "cvep", duration=16)
    assert not matches_saved_stimuli(spell.directory, luminance)


def test_sentence_is_typed_from_flashes_after_calibration(spell):
    result = spell("Thank you.", "erp", cues=4)
    assert (result.typed, result.error) == ("Thank you.", None)
    decoder = inion.Decoder("erp").fit(spell.directory / "session.xdf")
    table = decoder.select(spell.directory / "session.xdf")
    assert len(table) == 4 + result.trials
    assert (table["label"] == table["predicted"])[:4].all()


def test_idle_odds_drop_after_flash_selection(spell, add_hook):
    idle_odds = []
    add_hook(LiveSelector, "flash", lambda selector, *_: idle_odds.append(selector.nobody_odds))
    assert spell("ab", "erp", keys=PANEL_KEYS, cues=2).typed == "ab"
    assert (idle_odds[0], idle_odds[-1]) == (20.0, 0.5)


def test_frames_are_timed_by_amplifier_clock(tmp_path):
    pylsl = pytest.importorskip("pylsl")
    settings = SpellerSettings(tmp_path, "ssvep", offscreen=True)
    assert _choose_frame_clock(settings, Mock()).get_time is pylsl.local_clock


def test_command_calibrates_and_writes_reusable_files(opengl, tmp_path, spell):
    directory, report = tmp_path / "first", tmp_path / "result.json"
    options = "--paradigm ssvep --keys left,right,stop --cues 6 --size 256x144 --refresh-rate 120"
    extra_options = [
        "--simulate",
        "stop left",
        "--offscreen",
        "-o",
        str(directory),
        "--json",
        str(report),
    ]
    assert CliRunner().invoke(app, ["speller", *options.split(), *extra_options]).exit_code == 0
    result = json.loads(report.read_text())
    assert (result["typed"], result["selections"]) == ("stop left", 2)
    assert 1 < result["seconds"] < 5

    scores = inion.evaluate(
        directory / "session.xdf", paradigm="ssvep", stimuli=directory / "stimuli.csv", window=0.3
    )
    assert scores.summary["accuracy"].item() > 0.8
    model = directory / "model.inion"
    assert spell("right", None, model=model, refresh_rate=240).typed == "right"
    with pytest.raises(InionError, match="made for 120 Hz"):
        spell("right", None, model=model)


@pytest.mark.parametrize("paradigm", ["cvep", "ssvep"])
def test_free_spelling_is_fitted_and_evaluated_within_each_stimulus(spell, paradigm):
    spell("abcabcbca", paradigm, keys=PANEL_KEYS)
    (recording,) = inion.read(spell.directory / "session.xdf")
    events, options = recording.events, {"stimuli": spell.directory / "stimuli.csv"}
    assert events.stimulus_duration.min() < 0.9
    decoder = inion.Decoder(paradigm, **options).fit(recording)
    table = decoder.decide(recording, adapt=False)
    assert (table["predicted"] == table["label"]).mean() > 0.85
    assert (table["seconds"] <= events.stimulus_duration + 0.02).all()

    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times).copy()
    ends = events.sample + np.ceil((events.stimulus_duration + 0.02) * recording.sfreq).astype(int)
    for end, next_start in zip(ends, [*events.sample[1:], None], strict=True):
        samples[:, end:next_start] *= -3
    altered = replace(recording, read=make_array_reader(samples))
    refitted = inion.Decoder(paradigm, **options).fit(altered)
    np.testing.assert_allclose(
        refitted.decide(altered, adapt=False)["confidence"], table["confidence"]
    )

    evaluation = inion.evaluate(recording, paradigm=paradigm, folds=3, **options)
    assert evaluation.summary["accuracy"].item() > 0.75
    assert "optimistic" not in evaluation.conclusion


def test_uncued_trials_are_labelled_by_undeleted_selections(spell, add_hook, caplog):
    def remove_goal(session):
        session.settings = replace(session.settings, simulate=None)

    def stop_when_typed(session):
        if session.result.typed == "abcabc":
            raise SessionStopped

    def mistype_second_key(session, key):
        is_second = session.result.trials == 2
        return apply_selection(session, "C") if is_second else None

    apply_selection = SpellerSession._apply_selection
    add_hook(SpellerSession, "_run_spelling", remove_goal)
    add_hook(SpellerSession, "_check_trial_limit", stop_when_typed)
    add_hook(SpellerSession, "_apply_selection", mistype_second_key)
    assert get_selected_keys(spell("abcabc", keys=PANEL_KEYS))[2] == "delete"
    (recording,) = inion.read(spell.directory / "session.xdf")
    assert recording.events.label.tolist() == ["A", "uncued", "uncued", *"BCABC"]
    evaluation = inion.evaluate(recording, paradigm="cvep", stimuli=spell.directory / "stimuli.csv")
    assert "6 of 6 labels are the speller's own selections" in evaluation.conclusion
    assert "6 of 6 labels are not cues" in caplog.text


def test_flashes_are_labelled_by_their_selection():
    annotations = [
        Annotation(onset, 0, format_flash_marker(keys, 1 + onset // 2))
        for onset, keys in enumerate(["A B", "C", "A"])
    ]
    records = [(0, '{"selection": 1}'), (0, '{"selected": "B"}'), (2, '{"selection": 2}')]
    labels = [
        parse_marker(annotation.text)[0] for annotation in apply_trial_log(annotations, records)
    ]
    assert labels == ["target", "nontarget", "flash"]


def test_delete_retracts_adaptation_label(spell, add_hook):
    corrections = []
    add_hook(
        LiveDecoder,
        "correct",
        lambda live, back: corrections.append(live.runner.preview_state().commands[-1 - back]),
    )
    add_hook(
        SimulatedUser, "choose_key", lambda _, s: "C" if s.text == "a" and not corrections else None
    )
    result = spell("ab", keys=PANEL_KEYS)
    assert get_selected_keys(result) == ["A", "C", "delete", "B"]
    assert corrections == ["C"]


def test_prior_does_not_repeat_deleted_error(spell):
    spell("hello world")
    result = spell("the xq", model=spell.directory / "model.inion", duration=25)
    assert result.typed == "the xq" and get_selected_keys(result).count("delete") <= 1


@pytest.mark.parametrize(("paradigm", "window_end"), [("ssvep", 1.135), ("cvep", 2.1)])
def test_copy_trial_covers_default_window(spell, luminance, paradigm, window_end):
    assert spell("abc", paradigm, copy="abc", keys=PANEL_KEYS).typed == "abc"
    assert matches_saved_stimuli(spell.directory, luminance, int(60 * window_end))


@pytest.mark.parametrize("paradigm", ["ssvep", "cvep", "erp"])
def test_idle_user_types_nothing(spell, add_hook, paradigm):
    add_hook(SimulatedUser, "choose_key", lambda _, scene: "elsewhere" if scene.text else None)
    seconds, cues = {"ssvep": (22, None), "cvep": (32, None), "erp": (130, 2)}[paradigm]
    result = spell("ab", paradigm, keys=PANEL_KEYS, duration=seconds, cues=cues)
    assert result.trials > 3 and len(result.keys) == 1


def test_pause_stimulates_one_key_and_needs_two_selections_to_resume(spell, add_hook):
    lit, statuses = set(), []

    def choose_key(user, scene):
        statuses.append(scene.status)
        has_paused = any("Paused" in status for status in statuses)
        return "pause" if scene.disabled_keys or not has_paused else None

    def record_lit_keys(window, is_lit):
        if statuses and "Paused" in statuses[-1]:
            lit.update(np.flatnonzero(is_lit[:-1]))

    add_hook(SimulatedUser, "choose_key", choose_key)
    add_hook(Window, "draw_frame", record_lit_keys)
    assert get_selected_keys(spell("a", keys=PANEL_KEYS)) == ["pause", "pause", "pause", "A"]
    assert lit == {PANEL_KEYS.index("pause")}


def test_trial_with_dropped_frames_is_repeated_and_unlabelled(spell, add_hook):
    stalls = iter([5])

    def drop_frames(presenter):
        playback = presenter.playback
        if playback and presenter.frame_clock.get_time() > playback.start_time + 0.05:
            presenter.frame_clock.n_frames += next(stalls, 0)

    add_hook(Presenter, "show_frame", drop_frames)
    result = spell("ab", keys=PANEL_KEYS)
    assert (result.typed, result.dropped_frames, result.repeated) == ("ab", 5, 1)
    assert inion.read(spell.directory / "session.xdf")[0].events.label.tolist() == [
        "spoilt",
        "A",
        "B",
    ]


def run_after_first_letter(add_hook, action):
    """Call `action(presenter)` at every frame after the first letter is typed."""
    frames_with_text = []

    def run_action(presenter):
        frames_with_text.extend([1] * bool(getattr(presenter.rendered_scene.scene, "text", "")))
        if frames_with_text:
            action(presenter)

    add_hook(Presenter, "show_frame", run_action)


def assert_saved(directory):
    assert (directory / "text.txt").read_text() == "a\n"
    assert inion.read(directory / "session.xdf")[0].events.label[0] == "A"
    assert set(inion.load(directory / "model.inion").classes_) == set(PANEL_KEYS)


def test_closing_window_saves_session(spell, add_hook):
    run_after_first_letter(
        add_hook, lambda presenter: presenter.window.native.dispatch_event("on_close")
    )
    result = spell("abc", keys=PANEL_KEYS)
    assert (result.typed, result.stop_message) == ("a", "The window was closed.")
    assert_saved(spell.directory)


@pytest.mark.parametrize("seconds", [2, 60])
def test_session_waits_for_disconnected_amplifier(spell, add_hook, seconds):
    flip_times, titles = [], set()
    run_after_first_letter(
        add_hook, lambda presenter: flip_times.append(presenter.frame_clock.get_time())
    )
    add_hook(
        Window,
        "load_scene",
        lambda _, rendered_scene: titles.add(getattr(rendered_scene.scene, "title", "")),
    )
    generate_chunk = SimulatedUser.generate_chunk

    def drop_chunk(user):
        if flip_times and flip_times[-1] < flip_times[0] + seconds:
            return generate_chunk(user) and ()

    add_hook(SimulatedUser, "generate_chunk", drop_chunk)
    result = spell("ab", keys=PANEL_KEYS, wait=4)
    assert pages.NO_SIGNAL.title in titles
    if seconds < 4:
        assert (result.typed, result.error) == ("ab", None)
    else:
        assert "amplifier has sent nothing" in str(result.error)
        assert_saved(spell.directory)


@pytest.mark.parametrize("is_cleared", [True, False])
def test_full_disk_pauses_session_until_space_is_freed(spell, add_hook, is_cleared):
    scenes = []

    def fail_if_full(_):
        if scenes and not (is_cleared and pages.DISK_FULL in scenes):
            raise OSError(errno.ENOSPC, "No space left on device")

    add_hook(os, "fsync", fail_if_full)
    run_after_first_letter(
        add_hook, lambda presenter: scenes.append(presenter.rendered_scene.scene)
    )
    result = spell("abc", keys=PANEL_KEYS, wait=1 + 1000 * is_cleared)
    if is_cleared:
        assert (spell.directory / "text.txt").read_text() == "abc\n"
    else:
        assert "space" in str(result.error) and result.typed.startswith("a")
        assert_saved(spell.directory)


def test_no_stimulus_is_shown_before_consent(spell, add_hook, monkeypatch):
    from pyglet.window.key import ENTER

    monkeypatch.setattr(SpellerSettings, "needs_consent", True)
    scenes = []

    def press_enter(presenter):
        scenes.append(presenter.rendered_scene.scene)
        if scenes[-1] != pages.WARNING:
            presenter.window.native.dispatch_event("on_key_press", ENTER, 0)

    add_hook(Presenter, "show_frame", press_enter)
    assert spell("a", keys=PANEL_KEYS, duration=10).trials == 0
    assert scenes[-1] == pages.WARNING
    assert not any(isinstance(scene, Keyboard) for scene in scenes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"paradigm": "mi"}, "cannot show mi"),
        ({"paradigm": None}, "Give --paradigm"),
        ({"text": "a, b"}, "No key types ','"),
        ({"text": " "}, "empty"),
        ({"keys": ["a"]}, "from 2 to"),
        ({"keys": ["a", "A"]}, "Two keys have one label"),
        ({"contrast": 0}, "--contrast is 0"),
        ({"board": "cyton"}, "omit --board"),
        ({"copy": "b"}, "different texts"),
        ({"paradigm": "erp", "keys": ["a", "b c"]}, "cannot be keys"),
    ],
)
def test_invalid_options_raise_and_write_nothing(spell, tmp_path, options, cause):
    with pytest.raises(ParameterError, match=cause):
        spell(**{"text": "a"} | options)
    assert not list(tmp_path.iterdir())


def test_existing_session_is_not_overwritten(tmp_path):
    (tmp_path / "text.txt").write_text("mine")
    with pytest.raises(InionError, match="never overwritten"):
        run_speller(SpellerSettings(tmp_path, "ssvep", simulate="a"))
