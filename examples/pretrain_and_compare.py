"""Pre-train an encoder without labels, then compare it with the baseline on another montage.

The recordings are simulated and the run is brief, so it shows the steps and not a gain. Give
folders of your own in their place, and leave `steps` and `epochs` out.
"""

import inion

unlabelled = [inion.simulate("state", n_blocks=1, person=person) for person in range(10, 16)]
inion.pretrain(unlabelled, "encoder.inion", "eegpt", size="tiny1", steps=20, batch=8, seconds=1)

montage = ["F3", "F4", "PO3", "PO4"]
labelled = [inion.simulate("state", 1, person, ch_names=montage) for person in range(4)]
brief = {"method": "eegpt", "settings": {"epochs": 0}}
methods = {
    "baseline": {"method": "riemann"},
    "from scratch": brief,
    "pre-trained": brief | {"pretrained": "encoder.inion"},
}
evaluation = inion.evaluate(labelled, paradigm="state", method=methods, window=2, folds=2, n_jobs=1)
print(evaluation)
