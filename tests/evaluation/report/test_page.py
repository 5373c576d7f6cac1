import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from evaluation.factories import MEMORISER_OPTIONS, make_noise_recording

from inion import evaluate

LABELS = ["<script>alert(1)</script>", r"$\frac{$ 左"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def evaluation(fits):
    subjects = ["=1+1", "<b>"]
    recordings = [
        make_noise_recording(k, LABELS * 15, subject=subject, name=f"<i>{k}.edf")
        for k, subject in enumerate(subjects)
    ]
    methods = {name: {"method": "memoriser"} for name in ("<u>one", "_two")}
    return evaluate(
        recordings,
        **MEMORISER_OPTIONS | {"method": methods, "window": [0.25, 0.5]},
        calibration=[1, 4],
    )


def test_report_is_self_contained_and_escapes_names(evaluation, tmp_path):
    evaluation.save_report(tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "link", "b", "i", "u"}
    assert {"<i>0.edf", "<b>", "<u>one", evaluation.conclusion.partition(". ")[0] + "."} <= set(
        page.texts
    )
    assert len(page.links) == 6
    images = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links]
    texts = {
        text
        for image in images
        for text in ElementTree.fromstring(base64.b64decode(image)).itertext()
    }
    assert {LABELS[1], " _two"} <= texts


def test_csv_escapes_formula_in_subject_name(evaluation, tmp_path):
    evaluation.save_csv(tmp_path / "r.csv")
    assert set(pd.read_csv(tmp_path / "r.csv")["subject"]) == {"'=1+1", "<b>"}


@pytest.mark.parametrize("options", [{}, {"split": "block", "test": 5}, {"paradigm": "erp"}])
def test_single_subject_report_shows_blocks(fits, tmp_path, options):
    evaluate(make_noise_recording(spacing=2), **MEMORISER_OPTIONS | options).save_report(
        tmp_path / "r.html"
    )
    assert "Scores by block" in Page(tmp_path / "r.html").texts
