"""Exception classes and message helpers. Each message names the cause and the remedy."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 12


class HintmixError(Exception):
    """Base class of expected failures. The CLI prints the message and exits with code 1."""


class UsageError(HintmixError, ValueError):
    """An argument or input file is invalid. The CLI prints the message and exits with code 2."""


class EngineError(HintmixError):
    """One request failed. The engine may still complete other requests."""


class EngineDeadError(EngineError):
    """The engine cannot complete any further request."""


class StorageError(HintmixError, OSError):
    """A write failed. The run stops, because further results could not be stored."""


class BudgetExceededError(HintmixError):
    """A batch of requests could exceed the remaining token budget, so none of them was sent."""


def make_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> UsageError:
    """Build the error for an unknown `name`, suggesting the closest of `valid_names`.

    `category` is the noun that the message uses, such as "metric". Short lists of valid names
    are included in full.
    """
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    message = f"Unknown {category} {name!r}."
    lists_choices = len(names_by_lowercase) <= _MAX_LISTED_CHOICES
    cutoff = 0.5 if lists_choices else 0.3
    if matches := get_close_matches(name.lower(), names_by_lowercase, n=1, cutoff=cutoff):
        message += f" Did you mean {names_by_lowercase[matches[0]]!r}?"
    if lists_choices and names_by_lowercase:
        message += f" Choose from: {', '.join(names_by_lowercase.values())}."
    return UsageError(message)


def make_write_error(destination: object, error: OSError) -> StorageError:
    """Build the error for a failed write to `destination`, which is a path or a description."""
    return StorageError(
        f"Cannot write to {destination}: {error.strerror or error}. Completed work is saved. "
        "Fix the cause, then rerun the same command to resume."
    )


def format_name_list(names: Sequence[str], max_count: int = 20) -> str:
    """Join the first `max_count` names with commas, and append the number omitted."""
    joined = ", ".join(names[:max_count])
    omitted_count = len(names) - max_count
    return f"{joined} and {omitted_count} more" if omitted_count > 0 else joined


def format_error(error: BaseException) -> str:
    """Return the message of `error`, prefixed by its class name unless it is a `HintmixError`."""
    return str(error) if isinstance(error, HintmixError) else f"{type(error).__name__}: {error}"
