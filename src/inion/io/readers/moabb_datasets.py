"""MOABB's public data sets, one subject at a time."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from inion.core.errors import ParameterError, format_list, import_optional
from inion.core.recording import Origin
from inion.io.contents import FileContents
from inion.io.files.checks import wrap_parser_errors


@dataclass(frozen=True)
class MoabbSubject:
    dataset: Any
    subject: Any

    def __str__(self) -> str:
        return f"moabb:{type(self.dataset).__name__}:{self.subject}"


def resolve_moabb_subjects(text: str) -> list[MoabbSubject]:
    """Return the subjects of 'NAME' or 'NAME:1,2,5-7', without downloading anything."""
    name, _, selection = text.partition(":")
    module = import_optional("moabb.datasets", "datasets")
    classes = [*module.utils.dataset_list, module.fake.FakeDataset]
    by_name = {dataset_class.__name__.casefold(): dataset_class for dataset_class in classes}
    if name.casefold() not in by_name:
        closest = get_close_matches(
            name, {dataset_class.__name__ for dataset_class in classes}, cutoff=0.4
        )
        raise ParameterError(
            f"There is no file, directory or MOABB data set {name!r}. The data sets closest to "
            f"that name are: {format_list(closest)}."
        )
    subjects = list_moabb_subjects(by_name[name.casefold()]())
    if not selection:
        return subjects
    spans = [re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip()) for part in selection.split(",")]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    subject_ids = [source.subject for source in subjects]
    if len(bounds) < len(spans) or any(end not in subject_ids for pair in bounds for end in pair):
        raise ParameterError(
            f"{name} has the subjects {format_list(subject_ids)}, not {selection}. Select them "
            f"as in moabb:{name}:1,2."
        )
    return [
        source for source in subjects if any(low <= source.subject <= high for low, high in bounds)
    ]


def list_moabb_subjects(dataset: Any) -> list[MoabbSubject]:
    return [MoabbSubject(dataset, subject) for subject in dataset.subject_list]


def open_moabb_subject(source: MoabbSubject) -> list[FileContents]:
    """Read unfiltered runs. MOABB's annotations name the trials and start at its interval."""
    from inion.io.readers.mne_objects import from_raw

    contents_list = []
    with wrap_parser_errors():
        sessions = source.dataset.get_data([source.subject])[source.subject]
    for session, runs in sessions.items():
        for run, raw in runs.items():
            contents = from_raw(raw)
            contents.uses_triggers = False
            contents.origin = Origin(f"{source}/{session}/{run}", str(source.subject), session, run)
            contents_list.append(contents)
    return contents_list
