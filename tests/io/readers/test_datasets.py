from collections import Counter

import pytest

import inion
from inion.io.discovery.sources import find_sources

fake = pytest.importorskip("moabb.datasets.fake")


def test_dataset_is_read_by_name():
    recordings = inion.read("moabb:fakedataset:2,4-5")
    assert Counter(r.origin.subject for r in recordings) == {"2": 4, "4": 4, "5": 4}
    assert len({r.origin for r in recordings}) == 12
    assert recordings[0].ch_names == ("C3", "Cz", "C4")
    assert Counter(recordings[0].events.label.tolist()) == {"fake1": 20, "fake2": 20, "fake3": 20}


def test_data_set_is_found_subject_by_subject():
    assert len(find_sources("FakeDataset")) == 10
    first, _ = find_sources(fake.FakeDataset(n_subjects=2, n_sessions=1))
    assert [r.origin.run for r in inion.read(first)] == ["0", "1"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("moabb:Nakanishi", "Nakanishi2015"), ("moabb:FakeDataset:11", "has the subjects 1, 2")],
)
def test_invalid_name_or_subject_raises(name, cause):
    with pytest.raises(inion.InionError, match=cause):
        inion.read(name)
