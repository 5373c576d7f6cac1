"""A 12-key SSVEP keypad from one block of calibration, decoding as the signal arrives.

The recordings are simulated. Give `fit` your own file and table, and `push` your own chunks.
"""

import inion
from inion.io.simulation import KEYPAD

calibration = inion.simulate("ssvep", n_blocks=1)
decoder = inion.Decoder("ssvep", stimuli=KEYPAD, dynamic=True).fit(calibration)
decoder.save("keypad.inion")
print(decoder.summary())

session = inion.simulate("ssvep", n_blocks=1, seed=1)
samples = session.read(range(len(session.ch_names)), 0, session.n_times)
live = inion.LiveDecoder(
    "keypad.inion", sfreq=session.sfreq, ch_names=session.ch_names, events="go"
)
cues, typed = list(session.events.onset), []
for start in range(0, session.n_times, 8):
    if cues and cues[0] <= start / session.sfreq:
        live.mark("go", cues.pop(0))
    typed += [decision.command for decision in live.push(samples[:, start : start + 8])]

print(f"{sum(typed == session.events.label)} of {len(typed)} keys are right.")
