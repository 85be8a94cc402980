"""Contents of the installed distribution."""

from importlib.metadata import files

import pytest


def test_installation_contains_only_typed_package_and_command():
    installed_paths = [path.parts for path in files("hintmix")]
    if ("hintmix", "__init__.py") not in installed_paths:
        pytest.skip("this is an editable installation")
    assert ("hintmix", "py.typed") in installed_paths
    external_paths = [parts for parts in installed_paths if parts[0].partition("-")[0] != "hintmix"]
    assert [parts[-2:] for parts in external_paths] == [("bin", "hintmix")]
