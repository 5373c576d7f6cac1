"""Classification of channels as EEG or other, and their canonical names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from inion.core.channels import (
    EAR_SITES,
    canonicalize_name,
    canonicalize_names,
    find_channel,
    is_lettered_montage,
    parse_electrodes,
)
from inion.core.errors import ParameterError, format_list
from inion.io.contents import ChannelInfo, ReadOptions

_MARKED_BAD = "marked bad"
_EXTERNAL_INPUT_PATTERN = re.compile(r"(\d-)?(EXG?|EXT|BIP)[ _-]?\d+.*", re.I)
# Patterns for a label's words, in lower case and without punctuation.
_NON_EEG_PATTERNS = {
    "trigger": r"^(status|sti ?\d*|stim\w*( channel)?|(ste ?)?trig\w*( \w+)?|trg|mrk|labels?|class"
    r"|target|(eeg )?markers? ?(\d*|channel|value\w*|hardware)|events?( ?(id|code|type|channel))?"
    r"|condition|trial type|annotations?|elements|state|stage)$",
    "ECG": r"e[ck]g|heart|\bpulse",
    "EOG": r"eog|\b[lr]oc\b|\beye|\bpg[12]\b|^e[12] [am][12]$",
    "EMG": r"emg|\bchin|\bleg|submental|\btib",
    "reference": r"^(eeg )?(ref|gnd|ground|cms|drl)$",
    "other": r"\b(resp|thor|abd|chest|(air)?flow|nasal|snor|s[ap]o2|plet|ppg|gsr|eda\b|temp\b"
    r"|tempe|acc|gyr|magn|aux|misc|ergo|photic|photo|batt|analog|digital|dc ?\d|body|posit|light"
    r"|sound|audio|counter|sample|index|packet|package|time|unnamed|other|not used|interpolated"
    r"|valid|[ce]q\b|quality|imped|event|marker|delta|theta|alpha|beta|gamma|hsi|headband|ibi\b"
    r"|erg ?\d|[agm][xyz]$|quat"
    r"|bursts|suppr|hr\b|subject|session|trial|block|epoch|rawcq|\w*timestamp|(mot|pm|pow|fe) )",
    "empty": r"^(none|n a|unused|empty|off|nc)?( \d)?$",
}


@dataclass(eq=False)
class ClassifiedChannel:
    """A channel of a file, with its canonical name, type and scale."""

    info: ChannelInfo
    name: str
    channel_type: str  # "EEG", or why it is excluded
    is_renamed: bool = False  # by the user; channels renamed to one name are averaged
    sfreq: float = float("nan")
    scale: float = 1.0  # microvolts per stored unit
    amplitude: float = float("nan")  # median RMS about the mean, in microvolts
    bad_reason: str = ""  # why its samples cannot be used


@lru_cache(maxsize=4096)
def infer_channel_type(label: str) -> str:
    """Return the non-EEG type that a label implies, or an empty string."""
    words = " ".join(re.findall(r"[^\W_]+", label.casefold()))
    if parse_electrodes(label):
        return ""
    if re.fullmatch(r"[\W_]+\d*", label.strip()):  # MNE numbers repeated placeholders: "--0"
        return "empty"
    if words.isdigit():
        return ""
    return next(
        (
            channel_type
            for channel_type, pattern in _NON_EEG_PATTERNS.items()
            if re.search(pattern, words)
        ),
        "",
    )


def parse_channel_type(type_name: str) -> str:
    """Convert a channel type of BIDS or XDF to `ChannelInfo.channel_type`."""
    if re.fullmatch(r"e[ex]g.*|data|signal|", type_name, re.I):
        return ""
    return (
        infer_channel_type(type_name)
        if infer_channel_type(type_name) not in ("", "other")
        else type_name.lower()
    )


def is_trigger(info: ChannelInfo) -> bool:
    return _resolve_channel_type(info) == "trigger"


def apply_channel_names(infos: Sequence[ChannelInfo], names: Sequence[str]) -> list[ChannelInfo]:
    """Apply the user's names to all channels in order, or to the EEG channels only."""
    eeg_indices = [i for i, info in enumerate(infos) if _resolve_channel_type(info) == "EEG"]
    if len(names) == len(infos):
        return [ChannelInfo(str(name), info.unit) for name, info in zip(names, infos, strict=True)]
    if len(names) != len(eeg_indices):
        raise ParameterError(
            f"`ch_names` has {len(names)} names; expected {len(infos)} (all channels) or "
            f"{len(eeg_indices)} (EEG only).",
            parameter="ch_names",
        )
    name_by_index = dict(zip(eeg_indices, map(str, names), strict=True))
    return [
        ChannelInfo(name_by_index[i], info.unit) if i in name_by_index else info
        for i, info in enumerate(infos)
    ]


def classify_channels(
    infos: Sequence[ChannelInfo], options: ReadOptions, warnings: list[str]
) -> list[ClassifiedChannel]:
    """Name and classify every channel, applying the channel options."""
    if options.ch_names and any(
        info.has_default_label for info in infos if _resolve_channel_type(info) == "EEG"
    ):
        infos = apply_channel_names(infos, options.ch_names)
    classified = [
        ClassifiedChannel(
            info,
            canonicalize_name(info.label),
            _resolve_channel_type(info),
            bad_reason=_MARKED_BAD if info.is_bad else "",
        )
        for info in infos
    ]
    if not select_eeg(classified):
        _mark_untyped_as_eeg(classified)
    eeg = select_eeg(classified)
    for channel, name in zip(
        eeg, canonicalize_names(_resolve_labels(eeg, options.ch_names)), strict=True
    ):
        channel.name = name
    renames, bads = options.rename_channels or {}, options.bad_channels or ()
    is_lettered = options.has_channel_options and is_lettered_montage(
        [channel.name for channel in eeg]
    )
    for channel, old_name in _find_named_channels(renames, classified, warnings):
        channel.name, channel.is_renamed = canonicalize_name(renames[old_name]), True
        channel.channel_type = infer_channel_type(renames[old_name]) or "EEG"
    # a lettered montage's C3 is not the renamed C3
    for channel in eeg if is_lettered and renames else ():
        if not channel.is_renamed and channel.name in {r.name for r in classified if r.is_renamed}:
            channel.name += " of the cap"
    for channel, _ in _find_named_channels(bads, classified, warnings):
        channel.bad_reason = _MARKED_BAD
    if options.channels:
        _select_channels(classified, options.channels)
        unrenamed = [r for r in select_eeg(classified) if not r.is_renamed]
        if is_lettered and (ambiguous := [r.name for r in unrenamed if parse_electrodes(r.name)]):
            warnings.append(
                f"This montage's {format_list(ambiguous)} are not the 10-20 sites so named."
            )
        return classified
    _exclude_non_scalp(select_eeg(classified))
    return classified


def select_eeg(classified: Sequence[ClassifiedChannel]) -> list[ClassifiedChannel]:
    return [channel for channel in classified if channel.channel_type == "EEG"]


def _mark_untyped_as_eeg(classified: list[ClassifiedChannel]) -> None:
    """Treat untyped (MNE's "misc") or unnamed channels as EEG, for a file that has no other."""
    for channel in classified:
        label, channel_type = channel.info.label, channel.info.channel_type
        if (channel_type == "other" and not infer_channel_type(label)) or not (
            channel_type or label
        ):
            channel.channel_type = "EEG"


def _resolve_labels(
    eeg: list[ClassifiedChannel], user_names: Sequence[str] | None
) -> Sequence[str]:
    """Return the user's names if the file only numbers its channels, and otherwise the file's."""
    labels = [channel.info.label or str(i) for i, channel in enumerate(eeg, 1)]
    if not user_names or set(labels) <= set(user_names) or any(map(parse_electrodes, labels)):
        return labels
    if len(user_names) != len(labels):
        raise ParameterError(
            f"`ch_names` has {len(user_names)} names; expected {len(labels)}, one for each EEG "
            f"channel ({format_list(labels)}).",
            parameter="ch_names",
        )
    return user_names


def _resolve_channel_type(info: ChannelInfo) -> str:
    """Return the file's channel type, unless it is unspecific and the label implies one."""
    if info.channel_type not in ("", "other"):
        return info.channel_type
    return infer_channel_type(info.label) or info.channel_type or "EEG"


def _find_by_name(name: str, classified: list[ClassifiedChannel]) -> ClassifiedChannel | None:
    if renamed := [r for r in classified if r.is_renamed and r.name == canonicalize_name(name)]:
        return renamed[0]
    labels = [channel.info.label for channel in classified]
    if name in labels:
        return classified[labels.index(name)]
    index = find_channel(name, [channel.name for channel in classified])
    return None if index is None else classified[index]


def _find_named_channels(
    names: Iterable[str], classified: list[ClassifiedChannel], warnings: list[str]
) -> list[tuple[ClassifiedChannel, str]]:
    """Find channels by name. A missing name only warns, since options apply to many files."""
    by_name = {name: _find_by_name(name, classified) for name in names}
    if absent := [name for name, channel in by_name.items() if channel is None]:
        warnings.append(
            f"Channels named in an option, but not in the recording: {format_list(absent)}."
        )
    return [(channel, name) for name, channel in by_name.items() if channel]


def _select_channels(classified: list[ClassifiedChannel], channels: Sequence[str]) -> None:
    by_name = {name: _find_by_name(name, classified) for name in channels}
    if missing := [name for name, channel in by_name.items() if channel is None]:
        raise ParameterError(
            f"The channels {format_list(missing)} were asked for, but it has "
            f"{format_list((channel.name for channel in classified), 40)}. Choose among those; "
            "`inion inspect` shows how each was classified.",
            parameter="channels",
        )
    selected = {channel.name for channel in by_name.values() if channel}
    for channel in classified:
        if channel.name in selected:
            channel.channel_type = "EEG"
        elif channel.channel_type == "EEG":
            channel.channel_type = "not chosen"


def _exclude_non_scalp(eeg: list[ClassifiedChannel]) -> None:
    """Exclude ear, external and unrecognised channels from a montage of scalp electrodes."""
    scalp = [r for r in eeg if not EAR_SITES.issuperset(parse_electrodes(r.name))]
    # A high-density montage numbers its electrodes, and gives only a few a 10-20 name.
    is_numbered = len(eeg) > (5 if len(scalp) > 2 else 2) * len(scalp)
    if is_numbered or is_lettered_montage([channel.name for channel in eeg]):
        external = [
            r for r in eeg if _EXTERNAL_INPUT_PATTERN.fullmatch(r.name) and not r.is_renamed
        ]
        for channel in external if 2 * len(external) < len(eeg) else ():
            channel.channel_type = "external"
        return
    for channel in eeg:
        if channel.is_renamed or channel in scalp:
            continue
        if parse_electrodes(channel.name):
            channel.channel_type = "ear"
        elif not channel.info.label.upper().startswith("EEG"):
            channel.channel_type = "unknown"


def resolve_duplicates(classified: list[ClassifiedChannel]) -> None:
    """Keep the first valid channel of each electrode, and number other duplicate names."""
    eeg, counts = select_eeg(classified), Counter[str]()
    merged = {channel.name for channel in eeg if channel.is_renamed}
    for channel in sorted(eeg, key=lambda channel: bool(channel.bad_reason)):
        counts[channel.name] += 1
        if counts[channel.name] == 1 or (channel.name in merged and not channel.bad_reason):
            continue
        if parse_electrodes(channel.name) or channel.name in merged:
            channel.channel_type = "duplicate"
        else:
            channel.name += f" #{counts[channel.name]}"
