"""Early stopping and candidate pruning reduce token usage without changing results."""

import hintmix
from hintmix.methods.registry import METHODS


def test_shortcuts_do_not_change_prompt_or_rows_of_any_method(small_model, real_encoder):
    search_settings = {
        "ape.candidates": 3,
        "ape.max_tokens": 24,
        "ape.demos": 2,
        "framing.rows": 2,
        "mop.max_experts": 2,
        "mop.region_rows": 6,
        "autohint.errors": 3,
        "autohint.candidates": 3,
        "autohint.finalists": 1,
        "autohint.max_tokens": 32,
        "auto.budget": 8000,
    }
    options = {"models": small_model, "methods": list(METHODS), "dtype": "float32"}
    options |= {"train": 20, "validation": 12, "test": 4, "max_tokens": 8}
    cells = {}
    for is_enabled in (True, False):
        run_settings = search_settings | {
            "shortcuts.stop_early": is_enabled,
            "shortcuts.drop_candidates": is_enabled,
        }
        cells[is_enabled] = hintmix.run(
            "starter/conversions", out=str(is_enabled), settings=run_settings, **options
        ).done
    assert len(cells[True]) == len(METHODS)
    for (with_shortcuts, _), (without_shortcuts, _) in zip(cells[True], cells[False], strict=True):
        for name in ("prompt.json", "rows.jsonl"):
            assert (with_shortcuts / name).read_text() == (without_shortcuts / name).read_text()
    for field in ("requests", "output_tokens"):
        totals = {
            is_enabled: sum(getattr(cell.usage["search"], field) for _, cell in cells[is_enabled])
            for is_enabled in cells
        }
        assert totals[True] < totals[False]
