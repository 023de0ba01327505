"""Setting declarations, from which validation, flags, ROS parameters and docs are generated."""

import numbers
from dataclasses import dataclass, field, fields
from typing import Any

from stdnet_ros.errors import StdnetError

_BASE_TYPES: dict[type, type] = {float: numbers.Real, int: numbers.Integral, str: str, bool: bool}
_TYPE_DESCRIPTIONS = {float: "a number", int: "an integer", str: "a string", bool: "true or false"}


@dataclass(frozen=True)
class SettingSpec:
    """The default, description and constraints of one setting."""

    default: Any
    description: str
    value_type: type
    bounds: tuple[float, float] | None
    choices: tuple[str, ...] | None
    dynamic: bool
    """Whether a configured node accepts changes to it."""

    @property
    def constraint_text(self) -> str:
        """A description of the valid values, such as "a number from 0 to 1"."""
        if self.choices:
            return "one of " + ", ".join(self.choices)
        limits = " from {:.10g} to {:.10g}".format(*self.bounds) if self.bounds else ""
        return _TYPE_DESCRIPTIONS[self.value_type] + limits

    def validate_value(self, name: str, value: Any) -> None:
        if not self._is_valid(value):
            raise StdnetError(f"{name} must be {self.constraint_text}, not {value!r}")

    def _is_valid(self, value: Any) -> bool:
        if value is None:
            return self.default is None
        return (
            isinstance(value, _BASE_TYPES[self.value_type])
            and isinstance(value, bool) == (self.value_type is bool)
            and (not self.bounds or self.bounds[0] <= value <= self.bounds[1])  # type: ignore[operator]
            and (not self.choices or value in self.choices)
        )


def setting(
    default: Any,
    description: str,
    *,
    bounds: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    value_type: type | None = None,
    dynamic: bool = False,
) -> Any:
    """Declares a field of a `Settings` class. `value_type` is required if `default` is None."""
    spec = SettingSpec(default, description, value_type or type(default), bounds, choices, dynamic)
    return field(default=default, metadata={"spec": spec})


@dataclass(frozen=True)
class Settings:
    """A group of settings, validated on construction."""

    @classmethod
    def get_specs(cls) -> dict[str, SettingSpec]:
        return {member.name: member.metadata["spec"] for member in fields(cls) if member.metadata}

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            spec.validate_value(name, getattr(self, name))
