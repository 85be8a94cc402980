"""Chooses an engine from the results of the engine tests."""

from collections.abc import Mapping

from hintmix.diagnostics.results import Check

# One short batch is too noisy to justify leaving the default engine for a smaller difference.
_MIN_SPEEDUP = 1.2


def recommend_engine(
    engine_checks: Mapping[str, Check], default_engine: str, model: str | None
) -> tuple[str | None, str]:
    """Return the engine to use, or None, and the reason.

    Args:
        engine_checks: The check of each engine, by engine name.
        default_engine: The engine that `--engine auto` selects on this node.
        model: The tested model, or None for the random-weight model, whose speed is ignored.
    """
    rates = {
        engine: check.measurements.requests_per_second
        for engine, check in engine_checks.items()
        if check.has_passed and check.measurements
    }
    if not rates:
        return (
            None,
            "No engine passed its test. Apply the remedies, and run `hintmix doctor` again.",
        )

    engine = default_engine if default_engine in rates else next(iter(rates))
    fastest_engine = max(rates, key=rates.__getitem__)
    speedup = rates[fastest_engine] / min(rates.values())
    if len(rates) == 1:
        was_compared = sum(check.status != "skipped" for check in engine_checks.values()) > 1
        reason = f"It is the only engine that {'passed' if was_compared else 'was tested'}."
    elif model is None:
        reason = (
            "Both engines work. The speeds of the 5M-parameter test model measure overhead, and "
            "do not predict a real model's: compare with `hintmix doctor --model MODEL`."
        )
    elif speedup < _MIN_SPEEDUP:
        reason = (
            f"Both engines work, and their speeds on {model} differ by less than {_MIN_SPEEDUP}x."
        )
    else:
        engine = fastest_engine
        reason = (
            f"It was {speedup:.1f}x as fast on {model}, in one batch of shared prefixes and short "
            "outputs. Long outputs may rank the engines differently."
        )
    selection = ", the default here" if engine == default_engine else f": pass --engine {engine}"
    return engine, f"Use the {engine} engine{selection}. {reason}"
