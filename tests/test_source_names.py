"""Naming rules that hold across the source tree."""

import ast
import inspect
import re
from collections import Counter
from pathlib import Path

import pytest

import hintmix

PUBLIC_FUNCTIONS = [name for name in hintmix.__all__ if inspect.isfunction(getattr(hintmix, name))]


def test_class_names_are_unique():
    counts = Counter(
        node.name.lstrip("_")
        for path in Path(hintmix.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_public_function_documents_every_parameter(name):
    function = getattr(hintmix, name)
    documented = re.findall(r"^    \**(\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert set(inspect.signature(function).parameters) <= set(documented)
