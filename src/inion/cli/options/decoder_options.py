"""The options that describe a decoder, declared once for `fit` and `evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from inion.core.errors import ParameterError

PARADIGM_HELP = "ssvep, cvep, mi, erp, sleep, state or person."
Paradigm = Annotated[str, Option(help=PARADIGM_HELP)]
Tmin = Annotated[float | None, Option(help="Start of the window, in seconds after the event.")]
Stimuli = Annotated[
    Path | None, Option(help="SSVEP table: label, frequency, and if known phase, refresh_rate.")
]
Pretrained = Annotated[
    str | None,
    Option(help="builtin, an encoder from `pretrain`, or a model fitted on other subjects."),
]
Dynamic = Annotated[
    bool, Option("--dynamic", help="Decide once the evidence suffices, within --window.")
]
Accuracy = Annotated[
    float | None,
    Option(help="With --dynamic, the target accuracy; by default the ITR is maximised."),
]
Idle = Annotated[str | None, Option(help='The label that means "no command".')]
Adapt = Annotated[
    bool | None,
    Option(
        "--adapt/--no-adapt",
        help="Update the model online, without labels. The default for continuous signal only.",
        show_default=False,
    ),
]
SelfPaced = Annotated[
    bool, Option("--self-paced", help="Ignore markers: one command per gaze, and none when idle.")
]
DEFAULT_FALSE_PER_MINUTE = 0.5
FalsePerMinute = Annotated[
    float, Option(metavar="N", help="With --self-paced, the target rate of false commands.")
]
Target = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of participants.tsv with the labels.")
]
Delay = Annotated[
    float | None,
    Option(metavar="S", help="Screen and amplifier delay. The model stores it as its default."),
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A setting of the method. May be repeated."),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any] | None:
    """Parse NAME=VALUE pairs. A value is JSON if it parses as that, and otherwise a string."""
    settings = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ParameterError(f"--set got {pair!r}, but needs NAME=VALUE, such as n_bands=4.")
        try:
            settings[name.strip()] = json.loads(value.lower())
        except json.JSONDecodeError:
            settings[name.strip()] = value.strip()
    return settings or None


def check_self_paced_options(self_paced: bool, false_per_minute: float) -> None:
    if false_per_minute != DEFAULT_FALSE_PER_MINUTE and not self_paced:
        raise ParameterError("--false-per-minute applies to --self-paced, which is not set.")
