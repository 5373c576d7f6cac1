"""The training hyperparameters of the two-stage networks: Inion's, and the AETF authors'."""

from dataclasses import replace
from typing import NamedTuple

from inion.nn.training_settings import TrainingSettings


class StageConfig(NamedTuple):
    settings: TrainingSettings  # its `steps` counts epochs in the authors' recipe
    batch_size: int
    dropout: float
    logit_dropout: float = 0.0
    patience: int = 4  # validations without improvement


def _make_stage_one(
    learning_rate: float, batch_size: int, dropout: float, logit_dropout: float = 0.0
) -> StageConfig:
    return StageConfig(
        TrainingSettings(600, learning_rate), batch_size, dropout, logit_dropout, patience=50
    )


def _make_stage_two(
    learning_rate: float, batch_size: int, dropout: float, weight_decay: float = 0.0
) -> StageConfig:
    settings = TrainingSettings(
        400, learning_rate, "constant", weight_decay=weight_decay, coupled=True
    )
    return StageConfig(settings, batch_size, dropout, patience=10)


def _extend_stage(stage: StageConfig, logit_dropout: float = 0.0) -> StageConfig:
    settings = replace(stage.settings, steps=600)
    return stage._replace(settings=settings, logit_dropout=logit_dropout, patience=20)


_FEW_CLASS_STAGES = (_make_stage_one(1e-3, 128, 0.5), _make_stage_two(1e-2, 128, 0.5))
_MANY_CLASS_STAGES = (
    _make_stage_one(5e-3, 128, 0.2),
    _extend_stage(_make_stage_two(1e-3, 64, 0.8)),
)

# By network, then by data set (12 or 40 classes), then by stage.
PAPER_STAGES = {
    "aetf": (
        (_make_stage_one(1e-4, 128, 0.4), _make_stage_two(5e-4, 256, 0.6, weight_decay=0.01)),
        (
            _make_stage_one(2e-4, 256, 0.1, 0.6),
            _extend_stage(_make_stage_two(2e-4, 256, 0.1, weight_decay=0.01), 0.6),
        ),
    ),
    "eegnet": (
        _FEW_CLASS_STAGES,
        (_make_stage_one(1e-3, 256, 0.2), _extend_stage(_make_stage_two(5e-4, 128, 0.2))),
    ),
    "shallow": (_FEW_CLASS_STAGES, _MANY_CLASS_STAGES),
    "deep": (_FEW_CLASS_STAGES, _MANY_CLASS_STAGES),
}

# AETF starts from a closed-form solution, which a high learning rate for its classifier would undo.
_AETF_SETTINGS = TrainingSettings(60, 2e-3, warmup=0.1, rate_factors={"network.classifier": 0.05})
_CONVOLUTIONAL_STAGE = StageConfig(
    TrainingSettings(300, 3e-3, warmup=0.1, weight_decay=0.01), batch_size=60, dropout=0.25
)
DEFAULT_STAGES = {
    "aetf": StageConfig(_AETF_SETTINGS, batch_size=60, dropout=0.05),
    "eegnet": _CONVOLUTIONAL_STAGE,
    "shallow": _CONVOLUTIONAL_STAGE,
    "deep": _CONVOLUTIONAL_STAGE,
}
