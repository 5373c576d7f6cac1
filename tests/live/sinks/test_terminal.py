import numpy as np
from rich.console import Console

from inion.live.channel_monitor import ChannelMonitor
from inion.live.sinks.status import SessionStatus
from inion.live.sinks.terminal import render_status
from inion.pipeline.prediction import Prediction

NAMES = ["O1", "Oz", "O2", "Pz", "Cz"]


def test_channel_fault_and_recovery_are_logged_once(caplog):
    caplog.set_level("INFO", "inion")
    monitor, signal = ChannelMonitor(NAMES, 100), np.random.default_rng(0).normal(0, 1e-5, (5, 400))
    signal[0, :300], signal[1, 150] = 0.1, np.nan
    for chunk in np.array_split(signal, 13, axis=1):
        monitor.add_samples(chunk)
    assert caplog.messages == [
        "The signal is flat on O1.",
        "The signal is missing on Oz.",
        "The signal has recovered on Oz.",
        "The signal has recovered on O1.",
    ]
    np.testing.assert_allclose(monitor.amplitudes, 10, rtol=0.25)  # volts are shown as microvolts


def test_view_shows_decision_confidence_quality_and_latency():
    status = SessionStatus("amp", ChannelMonitor(NAMES, 100), seconds=3)
    status.channel_monitor.add_samples(
        np.random.default_rng(0).normal(size=(5, 100)) * [[0], [9], [9], [9], [900]]
    )
    status.add_decision(Prediction(1, 1, "\x1b[2Jgo", "[red]left", "[red]left", 0.93, 0.4), 0.7)
    console = Console(width=100, record=True)
    console.print(render_status(status, "[b]model"))
    text = console.export_text()
    for expected in "[b]model", "[red]left", "93% after 0.40 s", "O1:flat", "Cz:noisy", "0.7 ms":
        assert expected in text
    assert "marker ?[2Jgo" in text
