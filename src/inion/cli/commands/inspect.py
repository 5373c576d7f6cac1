"""`inion inspect`: show how each recording was parsed."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from inion.cli.messages import format_message
from inion.cli.options.data_options import DataArgument, add_data_options
from inion.core.errors import DataError, check_choice, format_list

if TYPE_CHECKING:
    from inion.core.recording import Recording
    from inion.io.channels.classification import ClassifiedChannel
    from inion.io.recording_inspection import Inspection

_MAX_LABELS = 40
_GOOD_QUALITY = "good"
_CHANNEL_TYPE_NAMES = {"ear": "ear channel", "unknown": "no 10-05 name", "other": "not EEG"}


@add_data_options
def run_command(
    data: DataArgument,
    spectrum: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plot each spectrum to this .png, .svg or .pdf file."),
    ] = None,
) -> None:
    """Show how recordings are read: channels, rate, quality, events, gaps and duplicates."""
    from inion.io.files.atomic import check_writable
    from inion.io.recording_inspection import find_duplicate_recordings, inspect_recordings

    if spectrum:
        check_choice("ending of the plot's file", spectrum.suffix.lower(), (".png", ".svg", ".pdf"))
        check_writable(spectrum, "plot", data.inputs)
    inspections: list[Inspection] = []
    montages: dict[object, str] = {}
    for inspection in inspect_recordings(data.paths, **data.options):
        inspections.append(inspection)
        _print_line(inspection.name)
        for line in _describe_recording(inspection, montages):
            _print_line(f"  {line}")
        _print_line("")
    if len(inspections) > 1:
        duplicates, n_usable = (
            find_duplicate_recordings(inspections),
            sum(not item.error_message for item in inspections),
        )
        _print_line(f"Recordings with EEG: {n_usable}. Duplicates: {len(duplicates) or 'none'}.")
        for later, earlier in duplicates.items():
            _print_line(f"  Duplicate: {later} repeats samples of {earlier}.")
    if spectrum:
        from inion.io.spectrum_plot import plot_spectra

        plot_spectra(inspections, spectrum)
        _print_line(f"Saved the spectrum to {spectrum}.")
    if unread := [item.name for item in inspections if item.recording is None]:
        raise DataError(f"Could not read {format_list(unread)}; the cause is shown above.")


def _print_line(line: str) -> None:
    typer.echo(format_message(line).rstrip())


def _describe_recording(inspection: "Inspection", montages: dict[object, str]) -> Iterator[str]:
    if inspection.error_message:
        yield inspection.error_message
    if (recording := inspection.recording) is None:
        return
    origin = recording.origin
    fields = {"Subject": origin.subject, "session": origin.session, "run": origin.run}
    if any(fields.values()):
        yield ", ".join(f"{field} {value}" for field, value in fields.items() if value)
    if recording.n_times:
        yield _format_overview(recording)
        yield from _format_channels(inspection, recording, montages)
    yield from _format_events(recording)
    yield from _format_gaps(recording)
    if inspection.line_noise_frequency:
        yield f"Mains interference at {inspection.line_noise_frequency} Hz."
    yield from (f"Note: {warning}" for warning in recording.notes)


def _format_overview(recording: "Recording") -> str:
    seconds, n_segments = recording.n_times / recording.sfreq, len(recording.segments)
    length = f"{seconds:.6g} s" + (f" ({seconds / 3600:.1f} h)" if seconds >= 3600 else "")
    if recording.epoched and len(recording.events):
        start = (
            recording.segment_onsets[recording.events.segment_index[0]] - recording.events.onset[0]
        )
        length = f"{n_segments} epochs from {start:.4g} to {start + seconds / n_segments:.4g} s"
    if recording.events.block is not None:
        length += f" in {len(set(recording.events.block.tolist()))} blocks"
    return f"{len(recording.ch_names)} EEG channels at {recording.sfreq:g} Hz, {length}"


def _format_channels(
    inspection: "Inspection", recording: "Recording", montages: dict[object, str]
) -> Iterator[str]:
    """Yield the channel table, or only the faults if an earlier recording had this montage."""
    nan_fractions = dict(zip(recording.ch_names, inspection.nan_fractions.tolist(), strict=False))
    channels = [channel for channel in inspection.channels if channel.channel_type != "annotations"]
    faults = dict(zip(recording.ch_names, inspection.faults, strict=False))
    rows = [
        _format_channel_row(r, nan_fractions.get(r.name, 0), faults.get(r.name, {}))
        for r in channels
    ]
    first_name = montages.setdefault(tuple(row[:4] for row in rows), inspection.name)
    amplitudes = [channel.amplitude for channel in channels if channel.channel_type == "EEG"]
    if first_name != inspection.name and amplitudes:
        low, high = _format_number(min(amplitudes)), _format_number(max(amplitudes))
        yield f"Channels as in {first_name}; amplitude {low} to {high} µV"
        yield from (f"  {row[1]}: {row[5]}" for row in rows if row[5] not in ("", _GOOD_QUALITY))
    else:
        yield from _format_table(
            ("In the file", "Read as", "Unit", "Hz", "µV RMS", "Quality"), rows
        )


def _format_channel_row(
    channel: "ClassifiedChannel", nan_fraction: float, faults: dict[str, float]
) -> tuple[str, ...]:
    label, sfreq = channel.info.label, f"{channel.sfreq:g}"
    unit = channel.info.original_unit or channel.info.unit
    if channel.channel_type == "trigger":
        return label, "trigger", unit, sfreq, "", ""
    if channel.channel_type != "EEG":
        return (
            label,
            f"left out: {_CHANNEL_TYPE_NAMES.get(channel.channel_type, channel.channel_type)}",
            unit,
            sfreq,
            "",
            "",
        )
    remarks = [
        channel.bad_reason,
        f"{100 * nan_fraction:.2g}% NaN or marked bad" if nan_fraction else "",
    ]
    remarks += [
        f"{fault} {fraction:.0%} of the time"
        for fault, fraction in faults.items()
        if fault not in ("missing", channel.bad_reason)
    ]
    remark = ", ".join(filter(None, remarks)) or _GOOD_QUALITY
    return label, channel.name, unit or "?", sfreq, _format_number(channel.amplitude), remark


def _format_number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 or math.isnan(value) else f"{value:.3g}"


def _format_events(recording: "Recording") -> Iterator[str]:
    events = recording.events
    labels = sorted(set(events.label.tolist()) - {""}, key=_make_label_sort_key)
    if not recording.ch_names and not labels:
        return
    if not labels:
        yield "No labelled events. It can be pre-trained on, or decoded with a sliding window."
        return
    rows = []
    for label in labels[:_MAX_LABELS]:
        label_events = events[events.label == label]
        total_duration = f"{label_events.duration.sum():.6g}" if label_events.duration.any() else ""
        truncated = label if len(label) <= 50 else f"{label[:47]}..."
        rows.append(
            (truncated, str(len(label_events)), f"{label_events.onset[0]:.3f}", total_duration)
        )
    last_heading = "Lasting (s)" if events.duration.any() else ""
    yield from _format_table(("Label", "Events", "First (s)", last_heading), rows)
    if len(labels) > _MAX_LABELS:
        yield f"and {len(labels) - _MAX_LABELS} more labels"


def _make_label_sort_key(label: str) -> tuple[float, str]:
    return int(label) if label.isdecimal() else math.inf, label


def _format_gaps(recording: "Recording") -> Iterator[str]:
    if recording.epoched or not recording.n_times:
        return
    onsets = recording.segment_onsets
    ends = (onsets + (recording.segments[:, 1] - recording.segments[:, 0]) / recording.sfreq)[:-1]
    gaps = [
        f"{onset - end:.4g} s at {end:.3f} s"
        if onset - end > 0.5 / recording.sfreq
        else f"a join at {end:.3f} s"
        for end, onset in zip(ends, onsets[1:], strict=True)
    ]
    yield f"Gaps: {format_list(gaps, 8)}"


def _format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
