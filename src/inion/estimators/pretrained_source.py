"""Resolution of the `pretrained` argument to a fitted method or an encoder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inion.core.errors import (
    ParameterError,
    format_list,
    import_optional,
    make_not_fitted_error,
)
from inion.core.fingerprints import Fingerprints, merge_fingerprints
from inion.methods.deep.network_selection import ENCODER_METHODS
from inion.nn.encoders.builtin_files import (
    BUILTIN_ENCODER_METHODS,
    find_builtin_encoder,
    load_builtin_fingerprints,
)
from inion.pipeline.model import Model
from inion.serialization.model_file import read_model_file, wrap_corruption_errors


@dataclass(frozen=True)
class PretrainedSource:
    """What `pretrained` contributes to a fit, with the fingerprints of its training data."""

    source: Any = None  # what a method takes as `pretrained`: a Method or a PretrainedEncoder
    model: Model | None = None  # if it is a decoder, whose task then supplies defaults
    fingerprints: Fingerprints = field(default_factory=lambda: merge_fingerprints([]))


def open_pretrained(pretrained: Any, method: Any = "auto") -> PretrainedSource:
    """Open None, "builtin", a fitted `Decoder`, or the file of a decoder or an encoder."""
    if pretrained is None:
        return PretrainedSource()
    if isinstance(pretrained, str) and pretrained == "builtin" and method not in ENCODER_METHODS:
        if method not in ("auto", "smr"):
            raise ParameterError(
                f"The method {method} has no built-in weights. Use auto, smr, "
                f"{format_list(ENCODER_METHODS)}, or remove `pretrained`.",
                parameter="pretrained",
            )
        return PretrainedSource(fingerprints=load_builtin_fingerprints())  # these load the weights
    if isinstance(pretrained, str | Path):
        encoder_name = method if method in BUILTIN_ENCODER_METHODS else "eegpt"
        path = find_builtin_encoder(pretrained, encoder_name) or pretrained
        file_type, content = read_model_file(path, "decoder", "encoder")
        with wrap_corruption_errors(path):
            if file_type == "encoder":
                module = import_optional("inion.nn.encoders.encoder_file", "train")
                encoder = module.PretrainedEncoder.from_content(content)
                return PretrainedSource(encoder, fingerprints=content["fingerprints"])
            model = Model.from_content(content["model"])
    elif hasattr(pretrained, "model_"):
        model = pretrained.model_
    else:
        raise make_not_fitted_error(
            "`pretrained` must be a fitted Decoder, or the path of a model file."
        )
    fingerprints = [model.fingerprints]
    if model.method.uses_builtin_weights:
        fingerprints.append(load_builtin_fingerprints())
    return PretrainedSource(model.method, model, merge_fingerprints(fingerprints))
