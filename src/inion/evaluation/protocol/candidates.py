"""Candidates: each method at each window and seed, as the options of a `Decoder`."""

import inspect
import logging
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from numbers import Integral, Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from inion.core.errors import (
    ParameterError,
    check_choice,
    format_list,
)
from inion.estimators.decoder import Decoder
from inion.estimators.fit_plan import FitPlan
from inion.estimators.pretrained_source import open_pretrained
from inion.methods.base import Method
from inion.methods.deep.network_selection import ENCODER_METHODS, accepts_pretrained
from inion.methods.registry import get_method_name, resolve_method_class

log = logging.getLogger("inion")

POPULATIONS = ("others", "all")
# Options that only some methods accept.
_METHOD_SPECIFIC_OPTIONS = ("pretrained", "population", "dynamic", "accuracy")
_VARIANT_OPTIONS = (
    "method",
    "tmin",
    "window",
    "pretrained",
    "dynamic",
    "accuracy",
    "settings",
    "stimuli",
    "population",
    "population_settings",
    "adapt",
    "band",
)


@dataclass(frozen=True)
class Candidate:
    name: str
    seed: int
    options: dict[str, Any]  # keyword arguments of `Decoder`
    population: str | None = None  # one of `POPULATIONS`, if a population model is fitted first
    population_settings: Mapping[str, Any] | None = None

    @property
    def method_class(self) -> type[Method]:
        return resolve_method_class(self.options["method"])

    @property
    def is_builtin(self) -> bool:
        return isinstance(self.options["method"], str)

    @property
    def may_use_builtin_weights(self) -> bool:
        """Whether the method may load the built-in weights by default."""
        settings = self.options["settings"] or {}
        is_supported = "shipped" in _get_constructor_parameters(self.method_class)
        return is_supported and settings.get("shipped", True)

    def build_decoder(self) -> Decoder:
        """Return an unfitted decoder. A deterministic method gets seed 0, so it is fitted once."""
        seed = self.seed if "random_state" in _get_constructor_parameters(self.method_class) else 0
        return Decoder(**self.options, random_state=seed)

    def build_population_decoder(self) -> Decoder:
        decoder = self.build_decoder()
        if self.population_settings is not None:
            decoder.set_params(settings=self.population_settings)
        return decoder

    def get_effective_options(self, plan: FitPlan) -> dict[str, Any]:
        """Return the options, with the defaults that `plan` resolved."""
        task, pretrained = plan.task, self.options.get("pretrained")
        stimuli = zip(plan.labels, task.stimuli, strict=False)
        return {
            "name": self.name,
            **self.options,
            "method": self.options["method"] if self.is_builtin else repr(self.options["method"]),
            "tmin": task.tmin,
            "window": task.window,
            "stimuli": {str(label): astuple(stimulus) for label, stimulus in stimuli},
            "pretrained": "a fitted Decoder" if isinstance(pretrained, Decoder) else pretrained,
            "population": self.population,
            "population_settings": self.population_settings,
            "random_state": self.seed,
        }


def as_list(values: Any) -> list[Any]:
    """Convert a scalar, an iterable or a comma-separated string to a list without duplicates."""
    if isinstance(values, str):
        values = [part.strip() for part in values.split(",") if part.strip()]
    items = [] if values is None else values if hasattr(values, "__iter__") else [values]
    return list(dict.fromkeys(items))


def list_candidates(
    methods: Any,
    windows: Sequence[float | None],
    seeds: Sequence[int],
    shared_options: dict[str, Any],
) -> list[Candidate]:
    """Return one candidate per variant, window and seed.

    `methods` is as `method` of `evaluate`. A shared option or setting is passed only to the methods
    that accept it.
    """
    variants = _parse_variants(methods)
    if not variants:
        raise ParameterError("`method` is empty; expected at least one.", parameter="method")
    if not seeds or not all(isinstance(seed, Integral) and seed >= 0 for seed in seeds):
        raise ParameterError(
            f"`random_state` is {format_list(seeds)}; expected non-negative integers.",
            parameter="random_state",
        )
    if not all(isinstance(window, Real) for window in windows):
        raise ParameterError(
            f"`window` is {list(windows)}; expected numbers of seconds, such as [0.2, 0.3].",
            parameter="window",
        )
    method_classes = {name: _validate_variant(name, variant) for name, variant in variants.items()}
    shared_settings = shared_options.get("settings") or {}
    known_settings = sorted(
        {
            setting
            for method_class in method_classes.values()
            for setting in _list_settings(method_class)
        }
    )
    for setting in shared_settings:
        check_choice(f"setting of {format_list(method_classes)}:", setting, known_settings)
    options = {name: dict(shared_options) for name in variants}
    for option in filter(shared_options.get, _METHOD_SPECIFIC_OPTIONS):
        unsupported = [
            name
            for name, method_class in method_classes.items()
            if not _accepts_option(method_class, option, shared_options[option])
        ]
        if (
            0 < len(unsupported) < len(method_classes)
        ):  # if none accepts it, `Decoder` raises the error
            log.info("`%s` does not apply to %s.", option, format_list(unsupported))
            for name in unsupported:
                del options[name][option]
    candidates = []
    for name, variant in variants.items():
        settings = {
            key: value
            for key, value in shared_settings.items()
            if key in _list_settings(method_classes[name])
        }
        settings |= variant.get("settings") or {}
        merged = options[name] | variant
        merged |= {"method": variant["method"], "settings": settings or None}
        population = merged.pop("population", None)
        population_settings = merged.pop("population_settings", None)
        if population is not None:
            check_choice("population", population, POPULATIONS)
        candidates += [
            Candidate(name, seed, merged | {"window": window}, population, population_settings)
            for window in ([variant["window"]] if "window" in variant else windows or [None])
            for seed in seeds
        ]
    return candidates


def _parse_variants(methods: Any) -> dict[str, dict[str, Any]]:
    """Return the options of each variant, by name. Each has the key "method"."""
    if not isinstance(methods, Mapping):
        models = as_list(methods) if isinstance(methods, Collection) else [methods]
        methods = {}
        for model in models:
            name = _get_model_name(model)
            methods[f"{name} {len(methods) + 1}" if name in methods else name] = model
    variants = {}
    for name, specification in methods.items():
        variant = {"method": name} | (
            dict(specification) if isinstance(specification, Mapping) else {"method": specification}
        )
        if isinstance(variant["method"], str) and ":" in variant["method"]:
            path = variant["method"]
            variant["method"] = Method.subclasses.get(path) or _import_user_model(path)
        if "band" in variant:
            variant["settings"] = {**(variant.get("settings") or {}), "band": variant.pop("band")}
        variants[name] = variant
    return variants


def _import_user_model(path: str) -> Any:
    """Import "module:name", also from the working directory. Call a function without parameters."""
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)  # permanently, as worker processes import it too
    module, _, name = path.partition(":")
    try:
        model = resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ParameterError(
            f"Cannot import the method {path}: {error}. Expected module:name, for a module that is "
            "installed or in the working directory.",
            parameter="method",
        ) from error
    is_factory = inspect.isfunction(model) and not inspect.signature(model).parameters
    return model() if is_factory else model


def _get_model_name(model: Any) -> str:
    return model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _validate_variant(name: str, variant: Mapping[str, Any]) -> type[Method]:
    for option in variant:
        check_choice(f"option of {name}:", option, _VARIANT_OPTIONS)
    method_class = resolve_method_class(variant["method"])
    for setting in variant.get("settings") or {}:
        check_choice(f"setting of {name}:", setting, _list_settings(method_class))
    return method_class


def _get_constructor_parameters(method_class: type[Method]) -> set[str]:
    return set(inspect.signature(method_class).parameters)


def _list_settings(method_class: type[Method]) -> list[str]:
    return sorted(
        _get_constructor_parameters(method_class) - {"task", "model", "pretrained", "random_state"}
    )


def _accepts_option(method_class: type[Method], option: str, value: Any) -> bool:
    """Return whether a method accepts one of `_METHOD_SPECIFIC_OPTIONS` with this value."""
    if option in ("dynamic", "accuracy"):
        return method_class.stops_early
    if "pretrained" not in _get_constructor_parameters(method_class):
        return False
    if isinstance(value, str) and value == "builtin":
        return get_method_name(method_class) in ("auto", *ENCODER_METHODS)
    if option != "pretrained":
        return True
    return accepts_pretrained(get_method_name(method_class), open_pretrained(value).source)
