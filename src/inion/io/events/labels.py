"""Parsing, normalisation and matching of event labels and sleep stages."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from inion.io.files.text import normalise_heading, parse_number

_NREM_STAGES = {
    "1": "N1",
    "2": "N2",
    "3": "N3",
    "4": "N3",
    "i": "N1",
    "ii": "N2",
    "iii": "N3",
    "iv": "N3",
}
_STAGE_ALIASES = dict.fromkeys(("w", "wk", "wake", "awake", "wakefulness", "wach", "0", "s0"), "W")
_STAGE_ALIASES |= dict.fromkeys(("r", "rem", "5", "s5", "paradoxical"), "REM")
_STAGE_ALIASES |= dict.fromkeys(("sws", "slowwave", "34", "n34", "s34"), "N3")
_STAGE_ALIASES |= {
    prefix + depth: stage
    for prefix in ("", "n", "s", "nr", "nrem", "nonrem")
    for depth, stage in _NREM_STAGES.items()
}
_UNSCORED_PATTERN = re.compile(
    r"|m|mt|mvt|movement(time)?|a|art(.fact)?|u|uns(cored)?|unknown|no|notscored"
)
# Spellings specific to sleep; W, R and 2 are also keyboard labels.
_SLEEP_ONLY_PATTERN = re.compile(r"rem|n(on)?rem\w+|sws")
_STAGE_PATTERN = re.compile(
    r"(?:sleep[\s_-]*stage|sleep-(?=s\d|rem|mt|unscored))[\s_:-]*(.*)", re.I | re.S
)
_MARKER_TYPE_PATTERN = re.compile(r"^(Comment|Stimulus|Response|Event|Marker|Toggle|Optic)/(?=.)")
_BOUNDARY_PATTERN = re.compile(
    r"EDGE|-99|-88|32766"  # MNE's join, ERPLAB's boundary and pause, GDF's new segment
    r"|(?i:(?:(?:bad|edge)[ _])?boundary|new segment.*|dc correction.*|break cnt|discontinuity"
    r"|(?:comment/)?(?:buffer overflow.*|(?:recording|acquisition)[ _](?:paused|resumed)))"
)
_BAD_SPAN_PATTERN = re.compile(r"BAD.*|(?i:bad[^a-z].*)", re.S)
_IMPEDANCE_PATTERN = re.compile(r"\bimpedan[cz]|\bimp(edance)?[ _]?check|[ _]impedance", re.I)
_START_STOP_PATTERN = r"(?:start|begin|end|stop|finish)(?:s|p?ed)?"
_RECORDING_PART_PATTERN = (
    r"(?:rec|record(?:ing)?|acquisition|exp(?:eriment)?|session|block|run(?=.?\d))(?:[ _-]?\d+)?"
)
_SYSTEM_MARKER_PATTERN = re.compile(
    rf"{_RECORDING_PART_PATTERN}[ _-]?{_START_STOP_PATTERN}(?:[ _-]?\d+)?"
    rf"|{_START_STOP_PATTERN}[ _-]?(?:of[ _])?{_RECORDING_PART_PATTERN}"
    r"|movement time|syncstatus/.*|sync o(?:n|ff)|.*\bacticap\b.*|segment: .*|montage:.*"
    r"|rec start .*"
    r"|a1\+a2 o(?:n|ff)|.*amplifier (?:dis|re)connected.*|(?:cms|battery) .*(?:range|low)"
    r"|/muse/(?:elements|event)/.*"  # Mind Monitor's blink, jaw-clench and connection rows
    # OpenViBE's start and stop of an experiment, segment, trial and baseline; Train and Beep.
    r"|32769|3277[0-6]|3328[12]"
    r"|ovtk_stimulationid_(?:(?:experiment|segment|trial|baseline|\w+stimulation)st(?:art|op)"
    r"|(?:double)?beep|train(?:completed)?|endoffile|reset)"
    r"|ovtk_gdf_(?:(?:start|end)_of_\w+|artifact_\w+|feedback_\w+|beep|cross_on_screen|rejection)"
    # Detections by Muse, EyeLink and BrainVision Analyzer; BrainVision's epoch and scanner markers.
    r"|/muse/(?:elements|algorithm|event)/.*|[lr]_(?:blink|saccade|fixation)"
    r"|(?:time 0|scanner|volume|pulse artifact|peak|udc)/(?:[rv] *\d*|scan .*)?|time 0|r128|qrs"
    r"|eog[ _]?blink"
    r"|(?-i:epoc|SESS|CELL|TRSP|IBEG|IEND)",  # EGI Net Station
    re.I,
)
# Case-sensitive where the word can be a condition: "none", "null" and the syllable "na" are labels.
_MISSING_PATTERN = re.compile(
    r"|NA|NULL|NaT|\[\]|nan|NaN|NAN|(?i:#?n/a|<na>|<missing>|<undefined>)|undefined"
)
_QUANTITY_PATTERN = re.compile(
    r"\b(ratings?|rated|likert|scores?|valence|arousal|dominance|liking|pleasantness|familiarity"
    r"|confidence|intensity|pain|vas|nrs|kss|sleepiness|fatigue|tlx|age|rt"
    r"|(reaction|response) time)\b(?! (class|group|category|bin|code|id)\b)"
)


@lru_cache(maxsize=4096)
def _normalise_stage_text(score: str) -> str:
    """Return '2' for 'Stage 2 sleep|2'."""
    word = normalize("NFKC", score).partition("|")[0].casefold()
    return re.sub(r"sleep|stage|stadium|[\W_]", "", word)


def parse_sleep_stage(score: str) -> str:
    """Return W, N1, N2, N3 (R&K stages 3 and 4) or REM, or '' for an unscored epoch."""
    return (
        "" if score.startswith(("-", "?")) else _STAGE_ALIASES.get(_normalise_stage_text(score), "")
    )


def has_sleep_stages(labels: Iterable[str]) -> bool:
    """Return whether `labels` has several stages, and a spelling that is specific to sleep."""
    words = set(map(_normalise_stage_text, set(labels)))
    stages = {_STAGE_ALIASES[word] for word in words if word in _STAGE_ALIASES}
    is_sleep = any(map(_SLEEP_ONLY_PATTERN.fullmatch, words)) or ("n2" in words and "W" in stages)
    return is_sleep and len(stages) > 1


def normalise_stage_label(label: str) -> str:
    """Return the stage, '' for an unscored epoch, or `label` for any other event."""
    if label.isdigit() or re.fullmatch(r"[SR] +\d+", label):  # a trigger code
        return label
    return parse_sleep_stage(label) or (
        "" if _UNSCORED_PATTERN.fullmatch(_normalise_stage_text(label)) else label
    )


def format_stage_annotations(scores: list[str]) -> list[str]:
    """Return scores as 'Sleep stage X'. All-numeric scores are kept, as 4 and 5 are ambiguous."""
    if not any(parse_sleep_stage(score) for score in set(scores) if not score.isdigit()):
        return scores
    return [f"Sleep stage {parse_sleep_stage(score) or '? ' + score}" for score in scores]


@lru_cache(maxsize=4096)
def is_boundary(text: str) -> bool:
    """Return whether the annotation `text` denotes a discontinuity in the signal."""
    return bool(_BOUNDARY_PATTERN.fullmatch(text))


def is_bad_span(text: str, duration: float) -> bool:
    is_span = duration > 0 and (text.lower() == "bad" or bool(_IMPEDANCE_PATTERN.search(text)))
    return is_span or bool(_BAD_SPAN_PATTERN.fullmatch(text))


def is_missing_label(label: object) -> bool:
    """Return whether `label` is None, NaN, `pandas.NA`, empty, or the text form of one."""
    return label is None or bool(_MISSING_PATTERN.fullmatch(str(label).strip()))


def is_quantity_name(name: str) -> bool:
    """Return whether `name` denotes a rating or a measurement, as 'Valence (1-9)' does."""
    return bool(_QUANTITY_PATTERN.search(normalise_heading(name)))


def parse_marker_type(text: str) -> str:
    """Return 'Response' for 'Response/R  1', as MNE names BrainVision's markers."""
    match = _MARKER_TYPE_PATTERN.match(text)
    return match[1] if match else ""


@lru_cache(maxsize=4096)
def extract_label(text: str) -> str:
    """Return the label in the annotation `text`, or '' for a system marker or a missing label."""
    text = _MARKER_TYPE_PATTERN.sub("", text.strip()).strip()
    if stage := _STAGE_PATTERN.fullmatch(text):
        return parse_sleep_stage(stage[1])
    is_excluded = _SYSTEM_MARKER_PATTERN.fullmatch(text) or _IMPEDANCE_PATTERN.search(text)
    return "" if is_excluded or is_missing_label(text) else text


def strip_marker_type(text: str) -> str:
    """Return a BrainVision marker's description, or all of `text` if it is not a label."""
    marker_type, _, description = text.partition("/")
    is_label = extract_label(text) and not is_boundary(text) and not is_bad_span(text, 0)
    return (description or marker_type) if is_label else text


def format_code(code: object) -> str:
    """Return a trigger code as text: '2' for 2.0, and '' for None."""
    return "" if code is None else re.sub(r"^(-?\d+)[.,]0*$", r"\1", str(code).strip())


def match_tags(label: object, selectors: Iterable[object]) -> list[object]:
    """Return the selectors whose `/`-separated tags all occur in `label`, as MNE selects epochs."""
    if "/" not in str(label):
        return []
    tags = _split_tags(label)
    return [selector for selector in selectors if _split_tags(selector) <= tags]


def _split_tags(label: object) -> set[str]:
    return set(map(normalise_label, str(label).split("/")))


def find_colliding_keys(labels: Iterable[object]) -> set[str]:
    """Return the normalised labels that several of `labels` share, as 'a' and 'A' do."""
    counts = Counter(map(normalise_label, set(labels)))
    return {key for key, count in counts.items() if count > 1}


def normalise_label(label: object) -> str:
    """Return a matching key that ignores case and spacing, and equates 2, '2.0' and 'S  2'."""
    return _normalise_label_text(str(label))


@lru_cache(maxsize=4096)
def _normalise_label_text(label: str) -> str:
    text = " ".join(normalize("NFKC", extract_label(label) or label).casefold().split())
    code = re.sub(r"^s(?= \d+$|\d{3}$)", "", text)
    value = parse_number(code) if re.fullmatch(r" ?[+-]?\d{1,15}([.,]\d*)?", code) else math.nan
    return text if math.isnan(value) else format_code(value)
