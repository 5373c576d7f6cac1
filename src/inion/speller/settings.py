"""The options of `inion speller`, which docs/speller.md explains."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inion.core.errors import ParameterError
from inion.display.refresh import REFRESH_RATE_RANGE

_RANGES = {
    "contrast": (0.05, 1),
    "rest": (0.3, 30),
    "refresh_rate": REFRESH_RATE_RANGE,
    "cues": (2, 1000),
    "screen": (1, 64),
    "seed": (0, 2**32),
    "duration": (0.1, 1e6),
    "wait": (0.1, 1e6),
    "delay": (-1, 1),
}
_WINDOW_SIZE_RANGE = 144, 8192  # pixels


@dataclass(frozen=True)
class SpellerSettings:
    output_directory: Path
    paradigm: str | None = None
    model: Path | None = None
    keys: list[str] | None = None
    stimuli: Path | None = None
    calibrate: bool = False
    cues: int | None = None
    copy: str | None = None
    language: Path | None = None
    prior: bool = True
    adapt: bool = True
    rest: float = 1.0
    duration: float | None = None
    name: str = "inion-speller"

    size: tuple[int, int] | None = None
    screen: int = 1
    contrast: float = 1.0
    photodiode: bool = False
    font: Path | None = None
    accept_flicker: bool = False
    delay: float | None = None  # None uses the model's marker delay

    simulate: str | None = None
    offscreen: bool = False
    refresh_rate: float = 60.0
    seed: int = 0

    stream: str | None = None
    board: str | None = None
    board_options: dict[str, str] = field(default_factory=dict)
    wait: float = 30.0
    sfreq: float | None = None
    ch_names: list[str] | None = None
    channel_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                option = name.replace("_", "-")
                raise ParameterError(
                    f"--{option} is {value}; expected a value from {low:g} to {high:g}.",
                    parameter=name,
                )
        min_size, max_size = _WINDOW_SIZE_RANGE
        if self.size and not min_size <= self.size[1] <= self.size[0] <= max_size:
            raise ParameterError(
                f"--size is {self.size[0]}x{self.size[1]}; expected a width of at least the "
                f"height, both from {min_size} to {max_size} pixels.",
                parameter="size",
            )
        if not (self.paradigm or self.model):
            raise ParameterError(
                "Give --paradigm ssvep, cvep or erp, or a MODEL.", parameter="paradigm"
            )
        if self.keys and self.stimuli:
            raise ParameterError(
                "The table of --stimuli defines the keys. Omit --keys.", parameter="keys"
            )
        if self.simulate is not None and self.board:
            raise ParameterError(
                "--simulate generates the signal: omit --board.", parameter="board"
            )
        if self.simulate is not None and self.copy not in (None, self.simulate):
            raise ParameterError(
                "--simulate and --copy have different texts; expected the same.", parameter="copy"
            )
        if self.target_text is not None and not self.target_text:
            raise ParameterError(
                "The target text is empty. Give one, such as 'hello world'.",
                parameter="copy" if self.simulate is None else "simulate",
            )

    @property
    def target_text(self) -> str | None:
        text = self.copy if self.simulate is None else self.simulate
        return text and " ".join(text.split())

    @property
    def has_amplifier(self) -> bool:
        """Whether the signal comes from a device or from LSL, including a simulated stream."""
        return self.simulate is None or bool(self.stream)

    @property
    def needs_consent(self) -> bool:
        return not self.offscreen and not self.accept_flicker

    @property
    def is_attended(self) -> bool:
        """Whether the pages other than the warning wait for Enter."""
        return self.needs_consent and not self.simulate
