"""Running statistics of a live session, in bounded memory."""

from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from inion.live.channel_monitor import ChannelMonitor
from inion.pipeline.prediction import Prediction


@dataclass
class SessionStatus:
    source: str
    channel_monitor: ChannelMonitor
    is_silent: bool = False
    seconds: float = 0.0  # of signal
    counts: Counter[str] = field(default_factory=Counter)  # markers, decoded and undecoded
    decisions: deque[Prediction] = field(default_factory=lambda: deque(maxlen=12))
    latencies: deque[float] = field(default_factory=lambda: deque(maxlen=2000))  # milliseconds

    def add_decision(self, decision: Prediction, latency: float) -> None:
        self.decisions.append(decision)
        self.counts["decoded" if decision.is_decided else "undecoded"] += 1
        if decision.is_decided:
            self.latencies.append(latency)

    def format_summary(self) -> str:
        parts = [f"{self.seconds:.0f} s of signal"]
        parts += [f"{count} {name}" for name, count in self.counts.items()]
        if self.latencies:
            median, p99 = np.percentile(self.latencies, [50, 99])
            parts.append(f"latency {median:.1f} ms (99% within {p99:.1f})")
        return ", ".join(parts)
