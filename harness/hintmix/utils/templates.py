"""Renders and validates text templates with `{name}` placeholders."""

import re

from pydantic import AfterValidator

from hintmix.errors import UsageError, make_unknown_name_error

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def render_template(template: str, **fields: str) -> str:
    """Substitute `fields` in a single pass, so that placeholders inside a value stay literal."""
    return _PLACEHOLDER.sub(lambda match: fields[match[1]], template)


def make_template_validator(*required: str, optional: tuple[str, ...] = ()) -> AfterValidator:
    """Build a validator that needs every `required` placeholder, and also allows `optional` ones.

    An invalid template then fails when the settings are parsed, not hours later when a run
    calls `render_template`.
    """
    allowed_names = required + optional

    def validate_template(template: str) -> str:
        placeholder_names = _PLACEHOLDER.findall(template)
        for name in placeholder_names:
            if name not in allowed_names:
                raise make_unknown_name_error("placeholder", name, allowed_names)
        for name in required:
            if name not in placeholder_names:
                raise UsageError(f"The template must contain the placeholder {{{name}}}.")
        return template

    return AfterValidator(validate_template)
