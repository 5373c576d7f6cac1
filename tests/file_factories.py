"""One small recording, written in every format that Inion reads."""

import struct

import edfio
import mne
import numpy as np

import inion

SFREQ = 256
NAMES = ["O1", "Oz", "O2", "POz"]
N_TIMES = 20 * SFREQ
SAMPLES = np.array([2, 5, 8, 12, 15, 18]) * SFREQ + 7
ONSETS = SAMPLES / SFREQ
LABELS = ["left", "right", "right", "left", "right", "left"]
CODES = [1, 2, 2, 1, 2, 1]


def generate_eeg(times):
    """Band-limited EEG in microvolts, which can be sampled at any rate."""
    rng = np.random.default_rng(0)
    frequencies, phases = rng.uniform(2, 30, (4, 12, 1)), rng.uniform(0, 7, (4, 12, 1))
    return 4 * np.sin(2 * np.pi * frequencies * times + phases).sum(axis=1)


TIMES = np.arange(N_TIMES) / SFREQ
EEG = generate_eeg(TIMES)


def read_one(data, **options):
    (recording,) = inion.read(data, **options)
    return recording


def read_all_samples(recording):
    return recording.read(range(len(recording.ch_names)), 0, recording.n_times)


def assert_clean(recording, labels=LABELS, tolerance=0.02):
    """The recording gives the clean one's channels, labels and half second after each event."""
    assert (recording.sfreq, sorted(recording.ch_names)) == (SFREQ, sorted(NAMES))
    assert recording.events.label.tolist() == [str(label) for label in labels]
    assert (recording.events.segment_index >= 0).all()
    channels = [recording.ch_names.index(name) for name in NAMES]
    for found, true in zip(recording.events.sample, SAMPLES, strict=True):
        window = recording.read(channels, found, found + 128)
        np.testing.assert_allclose(window, EEG[:, true : true + 128], atol=tolerance)


def make_trigger_channel(codes=CODES, width=5, idle=0):
    line = np.full(N_TIMES, float(idle))
    for sample, code in zip(SAMPLES, codes, strict=True):
        line[sample : sample + width] = code
    return line


def make_raw(eeg=EEG, names=NAMES, annotated=True, trigger=None, first_samp=0):
    data, names, kinds = eeg * 1e-6, list(names), ["eeg"] * len(names)
    if trigger is not None:
        data, names, kinds = np.vstack([data, trigger]), [*names, "STI 014"], [*kinds, "stim"]
    raw = mne.io.RawArray(data, mne.create_info(names, SFREQ, kinds), first_samp, verbose="error")
    return raw.set_annotations(mne.Annotations(ONSETS, 0, LABELS)) if annotated else raw


def make_epochs(**settings):
    events = np.column_stack([SAMPLES, np.zeros(6, int), CODES])
    names = {"left": 1, "right": 2}
    return mne.Epochs(make_raw(), events, names, -0.25, 0.75, None, verbose="error", **settings)


def make_edf_signal(data, label, unit="uV", sfreq=SFREQ):
    return edfio.EdfSignal(data, sfreq, label=label, physical_dimension=unit)


def write_edf(path, signals=None, marks=None, **header):
    """`marks` are (onset, duration, text)."""
    signals = list(map(make_edf_signal, EEG, NAMES)) if signals is None else signals
    marks = zip(ONSETS, [None] * 6, LABELS, strict=True) if marks is None else marks
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(*mark) for mark in marks], **header).write(
        path
    )
    return path


def patch_bytes(path, offset, content):
    old = path.read_bytes()
    path.write_bytes(old[:offset] + content + old[offset + len(content) :])


def truncate_file(path, share):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])


def write_gdf(path, n_records=20):
    """GDF 1.25 with float32 samples and a table of event codes."""
    n = len(NAMES)
    head = b"GDF 1.25" + b" " * 160 + b"2020010112000000" + struct.pack("<q", 256 * (n + 1))
    head += bytes(44) + struct.pack("<q2II", n_records, 1, 1, n)
    head += b"".join(name.encode().ljust(16) for name in NAMES) + b" " * 80 * n + b"uV".ljust(8) * n
    for kind, value in [("d", -1000), ("d", 1000), ("q", -1000), ("q", 1000)]:
        head += struct.pack(f"<{kind}", value) * n
    head += b" " * 80 * n + struct.pack("<i", SFREQ) * n + struct.pack("<i", 16) * n + bytes(32 * n)
    records = EEG.reshape(n, -1, SFREQ).transpose(1, 0, 2).astype("<f4").tobytes()
    events = b"\x01" + SFREQ.to_bytes(3, "little") + struct.pack("<I6I6H", 6, *SAMPLES + 1, *CODES)
    path.write_bytes(head + records + events)
    return path


def make_xdf_stream(name, kind, rate, stamps, values, names=()):
    is_text = isinstance(values[0], str)
    described = "".join(f"<channel><label>{label}</label></channel>" for label in names)
    header = (
        f"<info><name>{name}</name><type>{kind}</type><nominal_srate>{rate}</nominal_srate>"
        f"<channel_count>{1 if is_text else len(values[0])}</channel_count>"
        f"<channel_format>{'string' if is_text else 'float32'}</channel_format>"
        f"<desc><channels>{described}</channels></desc></info>"
    )
    packed = [
        b"\x01" + bytes([len(value)]) + value.encode()
        if is_text
        else np.asarray(value, "<f4").tobytes()
        for value in values
    ]
    return header, [
        b"\x08" + struct.pack("<d", t) + value for t, value in zip(stamps, packed, strict=True)
    ]


def write_xdf(path, *streams):
    def chunk(tag, content):
        return b"\x04" + struct.pack("<IH", len(content) + 2, tag) + content

    headers, samples = [chunk(1, b"<info><version>1.0</version></info>")], []
    for number, (header, rows) in enumerate(streams, 1):
        stream = struct.pack("<I", number)
        headers.append(chunk(2, stream + header.encode()))
        for start in range(0, len(rows), 200):
            part = rows[start : start + 200]
            samples.append(chunk(3, stream + b"\x01" + bytes([len(part)]) + b"".join(part)))
    path.write_bytes(b"XDF:" + b"".join(headers + samples))
    return path


def write_cyton(path, recording, n_trials=None):
    """A simulated keypad as BrainFlow saves a Cyton, with each key's number as its marker."""
    events = recording.events[:n_trials]
    n_times = min(events.sample[-1] + 300, recording.n_times)
    rows = np.zeros((24, n_times))
    rows[0], rows[1:9] = np.arange(n_times) % 256, recording.read(range(8), 0, n_times)
    rows[22] = 1.7e9 + np.arange(n_times) / recording.sfreq
    rows[23, events.sample] = [int(label[3:]) for label in events.label]
    np.savetxt(path, rows.T, "%.6f", "\t")
    return path
