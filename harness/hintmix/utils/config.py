"""Strict parsing of settings from TOML, JSON, dotted keys and `KEY=VALUE` assignments."""

import json
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from hintmix.errors import UsageError, make_unknown_name_error

T = TypeVar("T")

_PARSING_CONTEXT = object()


class StrictModel(BaseModel):
    """An immutable record that rejects an unknown key, and suggests the closest valid one.

    A field's key in files, settings and hashes is its `alias`, or else its name. To rename a
    field, give it its stored key as `alias`.
    """

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_values: Any, info: ValidationInfo) -> Any:
        if isinstance(raw_values, Mapping):
            stored_keys = _get_stored_keys(cls)
            for key in raw_values:
                # Only a constructor accepts the name of a field that has an alias.
                is_argument = info.context is not _PARSING_CONTEXT and key in cls.model_fields
                if key not in stored_keys and not is_argument:
                    raise make_unknown_name_error("setting", str(key), stored_keys)
        return raw_values

    @classmethod
    def parse(cls, raw_values: Any, source: str | Path = "") -> Self:
        """Validate `raw_values`, or raise a `UsageError` whose message starts with `source`."""
        try:
            return cls.model_validate(raw_values, context=_PARSING_CONTEXT)
        except ValidationError as error:
            message = format_validation_error(error)
            raise UsageError(f"{source}: {message}" if source else message) from None


@cache
def _get_stored_keys(model_type: Any) -> dict[str, None]:
    return dict.fromkeys(field.alias or name for name, field in model_type.model_fields.items())


_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_json(value_type: type[T], text: str | bytes) -> T:
    """Parse `text` as `value_type`, which may be any type that pydantic supports.

    Raises:
        ValidationError: `text` is not valid JSON, or does not match `value_type`.
    """
    validator = _get_type_adapter(value_type).validator
    try:
        return validator.validate_json(text)
    except ValidationError as error:
        # A model output may end in a lone surrogate, which pydantic rejects and `json` accepts.
        try:
            return validator.validate_python(json.loads(text))
        except (ValueError, RecursionError):
            raise error from None


def format_validation_error(error: ValidationError) -> str:
    """Format the first failure in `error` as `dotted.key: message`."""
    details = error.errors()[0]
    dotted_key = ".".join(str(component) for component in details["loc"])
    if cause := details.get("ctx", {}).get("error"):
        message = str(cause)
    elif details["type"] == "missing":
        message = "This setting is required."
    else:
        message = f"{details['msg']}, not {details['input']!r:.80}."
    return f"{dotted_key}: {message}" if dotted_key else message


def make_choice_validator(category: str, valid_names: Iterable[str]) -> BeforeValidator:
    """Build a validator that accepts only `valid_names`. Its error calls the value a `category`."""

    def validate_name(name: Any) -> Any:
        if str(name) not in valid_names:
            raise make_unknown_name_error(category, str(name), valid_names)
        return name

    return BeforeValidator(validate_name)


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, ignoring a byte order mark. Raise `UsageError` on any failure."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as TOML: {error}") from None


def deep_merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings recursively. A later layer overrides an earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                merged[key] = deep_merge(merged[key], value)
            else:
                merged[key] = value
    return merged


def expand_dotted_keys(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert top-level keys such as `mop.alpha` to nested dictionaries."""
    if not isinstance(settings, Mapping | None):
        raise UsageError(
            f'settings must be a dict, such as {{"mop.alpha": 0.05}}, got {settings!r}.'
        )
    layers = []
    for dotted_key, value in (settings or {}).items():
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        layers.append(value)
    return deep_merge(*layers)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `SECTION.KEY=VALUE` strings into a dictionary with dotted keys.

    A value is parsed as TOML, with case-insensitive booleans. Invalid TOML remains a string.
    """
    settings = {}
    for assignment in assignments:
        key, separator, raw_value = assignment.partition("=")
        if not separator or "." not in key:
            raise UsageError(
                f"--set expects SECTION.KEY=VALUE, such as mop.alpha=0.05, got {assignment!r}."
            )
        value = {"true": True, "false": False}.get(raw_value.lower(), raw_value)
        with suppress(tomllib.TOMLDecodeError):
            value = tomllib.loads(f"value = {raw_value}")["value"]
        settings[key.strip()] = value
    return settings


def ensure_list(value: Any) -> Any:
    """Wrap a string, number or path in a list. Return any other `value` unchanged."""
    return [value] if isinstance(value, str | int | float | Path) else value
