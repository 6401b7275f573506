"""How a setting is declared, checked and listed. `carjax.config` has the settings themselves."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from data_pipelines.errors import UserError


class Rule(NamedTuple):
    text: str
    holds: Callable[[Any], bool]


def one_of(*choices: object) -> Rule:
    return Rule("one of " + ", ".join(map(str, choices)), lambda value: value in choices)


def between(low: float, high: float) -> Rule:
    return Rule(f"from {low} to {high}", lambda value: low <= value <= high)


def _is_pair(value: tuple, kind: Any) -> bool:
    return len(value) == 2 and all(isinstance(x, kind) and 0 < x < math.inf for x in value)


POSITIVE = Rule("above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)
SIZE = Rule("(height, width), 16 or more", lambda value: _is_pair(value, int) and min(value) >= 16)
RANGE = Rule("(low, high), above 0", lambda value: _is_pair(value, (int, float)) and value[0] <= value[1])
SCALES = Rule(
    "one or more numbers from 0.25 to 2",
    lambda value: bool(value) and all(isinstance(x, Real) and 0.25 <= float(x) <= 2 for x in value),
)


def setting(default: Any, meaning: str, rule: Rule | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning, "rule": rule})


def walk(group: Any, prefix: str = "") -> Iterator[tuple[str, Any, Mapping[str, Any]]]:
    """Each setting's dotted name, its value, and its `meaning` and `rule`."""
    for item in dataclasses.fields(group):
        value = getattr(group, item.name)
        if dataclasses.is_dataclass(value):
            yield from walk(value, f"{prefix}{item.name}.")
        else:
            yield prefix + item.name, value, item.metadata


def choose(table: Mapping[str, Any], name: str, value: str) -> Any:
    """`table[value]`, where `value` comes from the setting `name`."""
    if value not in table:
        raise UserError(f"{name} is {value!r}. It must be one of {', '.join(table)}.")
    return table[value]


def build(kind: Any, values: Mapping[str, Any]) -> Any:
    """The dataclass `kind`, from nested values."""

    def convert(default: Any, value: Any) -> Any:
        if dataclasses.is_dataclass(default):
            return build(type(default), value)
        return type(default)(value) if isinstance(default, str | tuple) else value

    return kind(**{name: convert(getattr(kind, name), value) for name, value in values.items()})
