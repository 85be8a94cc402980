"""Tests of the `list` command."""

import pytest
from pydantic import Field

from hintmix.cli.commands import listing
from hintmix.utils.config import StrictModel


@pytest.mark.parametrize("resource", listing.LISTINGS)
def test_list_prints_rows_for_resource(cli, resource):
    result = cli("list", resource)
    assert result.exit_code == 0
    assert len(result.stdout.splitlines()) > 2


def test_list_settings_prints_aliases_instead_of_field_names(cli, monkeypatch):
    class AliasedSection(StrictModel):
        max_row_count: int = Field(3, alias="rows")
        seed: int = 0

    class AliasedSettings(StrictModel):
        pruning: AliasedSection = Field(AliasedSection(), alias="shortcuts")

    monkeypatch.setattr(listing, "Settings", AliasedSettings)
    _header, _rule, *rows = cli("list", "settings").stdout.splitlines()
    assert [row.split() for row in rows] == [["shortcuts.rows", "3"], ["shortcuts.seed", "0"]]
