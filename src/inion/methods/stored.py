"""`Stored`, the descriptor that declares which attributes of a method are saved."""

from typing import Any, Generic, Self, TypeVar, overload

Value = TypeVar("Value")
_UNSET: Any = object()


class Stored(Generic[Value]):
    """Declare a method's attribute that a model file keeps.

    Parameters
    ----------
    name : str
        The key in the file, which is independent of the attribute's name.
    default : optional
        Makes the attribute a constant of the method. A saved model keeps the value that it was
        fitted with, so changing the default does not change its output.

    Examples
    --------
    >>> class NearestMean(inion.Method):
    ...     means_ = Stored("class_means")
    ...     band = Stored("band", (1, 40))
    """

    def __init__(self, name: str, default: Value = _UNSET) -> None:
        self.name, self.default = name, default

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute

    def is_set(self, instance: object) -> bool:
        """Return whether the attribute has been assigned on `instance`."""
        return self.attribute in vars(instance)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Value: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        if self.default is _UNSET:
            raise AttributeError(f"This {owner.__name__} has no {self.name} before it is fitted.")
        return self.default


def get_stored_names(method_type: type) -> dict[str, str]:
    """Return the file key of each `Stored` attribute, including inherited ones."""
    members = {
        name: value for base in reversed(method_type.__mro__) for name, value in vars(base).items()
    }
    return {name: value.name for name, value in members.items() if isinstance(value, Stored)}
