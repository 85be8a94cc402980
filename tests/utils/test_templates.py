"""Rendering and validating `{name}` templates."""

import pytest

from hintmix import UsageError
from hintmix.utils.templates import make_template_validator, render_template

validate_template = make_template_validator("input", optional=("hint",)).func


def test_render_template_does_not_expand_placeholders_inside_values():
    assert render_template("{input} {hint}", input="{hint}", hint=r"\1") == r"{hint} \1"


@pytest.mark.parametrize("template", ["{input}", "{input} {hint}"])
def test_template_validator_accepts_template_with_or_without_optional_placeholder(template):
    assert validate_template(template) == template


@pytest.mark.parametrize(
    ("template", "message"), [("{hint}", r"\{input\}"), ("{input} {hnt}", "Did you mean 'hint'")]
)
def test_template_validator_raises_when_placeholder_is_missing_or_unknown(template, message):
    with pytest.raises(UsageError, match=message):
        validate_template(template)
