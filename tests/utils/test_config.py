"""Strict models, dotted keys and `--set` assignments."""

import pytest
from pydantic import Field

from hintmix import UsageError
from hintmix.utils.config import StrictModel, expand_dotted_keys, parse_assignments, parse_json


class AliasedModel(StrictModel):
    row_count: int = Field(1, alias="rows")


def test_strict_model_accepts_field_name_only_in_constructor():
    assert AliasedModel.parse({"rows": 3}) == AliasedModel(row_count=3)
    assert AliasedModel(row_count=3).model_dump() == {"rows": 3}
    with pytest.raises(UsageError, match="Unknown setting 'row_count'"):
        AliasedModel.parse({"row_count": 3})


def test_strict_model_suggests_alias_when_key_is_unknown():
    with pytest.raises(UsageError, match=r"^a\.toml: Unknown setting 'row'\. Did you mean 'rows'"):
        AliasedModel.parse({"row": 3}, "a.toml")


def test_strict_model_names_key_and_value_when_value_is_invalid():
    with pytest.raises(UsageError, match=r"^rows: .*'many'"):
        AliasedModel.parse({"rows": "many"})


def test_expand_dotted_keys_merges_sections_and_prefers_later_values():
    settings = {"mop": {"alpha": 1, "max_experts": 4}, "mop.alpha": 2, "vllm.a.b": 3}
    expected = {"mop": {"alpha": 2, "max_experts": 4}, "vllm": {"a": {"b": 3}}}
    assert expand_dotted_keys(settings) == expected


def test_expand_dotted_keys_raises_when_settings_is_not_mapping():
    with pytest.raises(UsageError, match=r"settings .*'mop\.alpha=1'"):
        expand_dotted_keys("mop.alpha=1")


@pytest.mark.parametrize(
    ("raw_value", "expected"), [("0.5", 0.5), ("[1, 2]", [1, 2]), ("True", True), ("a=b", "a=b")]
)
def test_parse_assignments_parses_toml_or_keeps_string(raw_value, expected):
    assert parse_assignments([f"section.key={raw_value}"]) == {"section.key": expected}


@pytest.mark.parametrize("assignment", ["alpha=1", "mop.alpha"])
def test_parse_assignments_raises_when_section_or_value_is_missing(assignment):
    with pytest.raises(UsageError, match=f"--set .*{assignment!r}"):
        parse_assignments([assignment])


def test_parse_json_accepts_lone_surrogate():
    assert parse_json(list[str], r'["a\ud83d"]') == ["a\ud83d"]
