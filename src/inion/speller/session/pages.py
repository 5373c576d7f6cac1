"""The speller's full-screen messages, in plain language for its user."""

from inion.display.scenes import Page

_EXIT_HINT = "Escape: leave"
_CONTINUE_HINT = f"Enter: go on      {_EXIT_HINT}"

STARTING = Page("Inion", ("Measuring the screen.",), _EXIT_HINT)
CONNECTING = Page("Inion", ("Looking for the amplifier.",), _EXIT_HINT)
ELECTRODES = Page(
    "Electrodes", ("Sit still, and have any that is marked adjusted.",), _CONTINUE_HINT
)
WARNING = Page(
    "The keys will flicker",
    (
        "Flickering light can cause seizures, even in people who have never had one. Do not go on "
        "if you or anyone who can see this screen has epilepsy, or has reacted badly to flashing "
        "light.",
        "Stop if you feel dizzy or sick, or see anything unusual. Escape stops the flicker at "
        "once. If you cannot press it, keep someone beside you, and close your eyes to show them.",
    ),
    f"Enter: I understand, go on      {_EXIT_HINT}",
    alert=True,
)
FITTING = Page("Thank you", ("Learning your signal. Rest your eyes for a moment.",), _EXIT_HINT)
PAUSED = Page("Taking a break", ("Your text is saved.",), f"Space: go on      {_EXIT_HINT}")
NO_SIGNAL = Page(
    "No signal",
    ("Check the amplifier's cable and battery.", "Your text is saved. We go on when it is back."),
    _EXIT_HINT,
    alert=True,
)
DISK_FULL = Page(
    "Cannot save",
    ("The disk is full or gone. Free some space, and nothing is lost.",),
    _EXIT_HINT,
    alert=True,
)


def build_calibration_page(is_vep: bool, seconds: float) -> Page:
    task = "Keep your eyes on it while it flickers." if is_vep else "Count each time it flashes."
    duration = f"This takes about {10 * max(round(seconds / 10), 1)} seconds."
    return Page(
        "Calibration", ("One key at a time gets a blue frame.", task, duration), _CONTINUE_HINT
    )


def build_instructions_page(is_vep: bool) -> Page:
    task = "Look at a key" if is_vep else "Look at a key and count its flashes"
    return Page(
        "Ready",
        (f"{task} until it turns green.", "Then move on to the next. To rest, look away."),
        f"Enter: start      Space: take a break      {_EXIT_HINT}",
    )


def build_finished_page(text: str) -> Page:
    return Page("Done", (text[-300:],), "Enter: close")
