"""The built-in methods by name, and resolution of the `method` argument to a class."""

from importlib import import_module
from typing import Any

from inion.core.errors import ParameterError, check_choice, import_optional
from inion.methods.base import Method

# `module:Class` within this package, imported on first use. Those in `deep` need PyTorch.
METHODS = {
    "auto": "auto:Auto",
    "fbcca": "vep.filter_bank:FBCCA",
    "etrca": "vep.template_matching:ETRCA",
    "response": "vep.response.response_model:ResponseModel",
    "riemann": "riemannian.riemann:Riemann",
    "smr": "riemannian.smr:SensorimotorRhythm",
    "spectral": "vep.spectral_ratio:Spectral",
    "toeplitz": "erp.toeplitz:ToeplitzLDA",
    "tdca": "vep.tdca:TDCA",
    "staging": "spectral.staging:Staging",
    "connectivity": "spectral.connectivity:Connectivity",
    "aetf": "deep.two_stage_methods:AETF",
    "eegnet": "deep.two_stage_methods:EEGNet",
    "shallow": "deep.two_stage_methods:ShallowConvNet",
    "deep": "deep.two_stage_methods:DeepConvNet",
    "eegpt": "deep.transfer_methods:EEGPT",
    "sjepa": "deep.transfer_methods:SJEPA",
    "transfer": "deep.generic_transfer:GenericTransfer",
}


def resolve_method_class(method: Any) -> type[Method]:
    """Return the class for a name, a `Method` subclass, a scikit-learn model or a torch factory.

    The name `module:Class` never imports that module, so opening a model file runs no code.
    """
    if isinstance(method, type) and issubclass(method, Method):
        return method
    if hasattr(method, "fit"):
        return import_module("inion.methods.external.sklearn_adapter").SklearnMethod
    if callable(method):
        return import_optional("inion.methods.external.torch_adapter", extra="train").TorchMethod
    if isinstance(method, str) and ":" in method:
        if method not in Method.subclasses:
            raise ParameterError(
                f"The method {method} is not built in. Import the module that defines it first, "
                "from Python.",
                parameter="method",
            )
        return Method.subclasses[method]
    check_choice("method", method, METHODS)
    module, class_name = METHODS[str(method)].split(":")
    if module.startswith("deep."):
        import_optional("torch", extra="train")
    return getattr(import_module(f"inion.methods.{module}"), class_name)


def get_method_name(method: Method | type[Method]) -> str:
    """Return the built-in name, the wrapped model's name, or else `module:Class`."""
    if "model" in vars(method) and not method.is_storable:
        model = vars(method)["model"]
        return getattr(model, "__name__", type(model).__name__)
    qualified_name = method.path()
    return next(
        (
            name
            for name, location in METHODS.items()
            if qualified_name == f"inion.methods.{location}"
        ),
        qualified_name,
    )
