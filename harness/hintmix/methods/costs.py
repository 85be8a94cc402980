"""The types of a method's cost estimate, which is needed before any model is loaded."""

from dataclasses import dataclass
from typing import NamedTuple

from hintmix.methods.settings import SettingsSection
from hintmix.utils.config import StrictModel

META_PROMPT_TOKENS = 40
"""The approximate length of a meta-prompt's fixed text."""
PROPOSAL_LENGTH_FRACTION = 0.6
"""The mean length of a generated instruction or hint, as a fraction of its `max_tokens`."""


@dataclass(frozen=True)
class WorkloadSize:
    """The sizes of one model, task and seed. Lengths are means, in tokens."""

    train_count: int
    validation_count: int
    test_count: int
    demo_count: int
    instruction_length: float
    row_length: float
    """The tokens of one input and its output, with their prefixes."""
    settings: StrictModel

    def get_settings[T: SettingsSection](self, section_type: type[T]) -> T:
        """Return the experiment's values for a settings section."""
        return getattr(self.settings, section_type.section)


class StageEstimate(NamedTuple):
    prompt_count: float
    """The number of distinct prefixes."""
    request_count: float
    prefix_length: float
    """The tokens that all requests of one prompt share."""
    suffix_length: float
    """The other tokens of a request, including its output."""
    deduplication_key: str | None = None
    """Methods whose stages have the same key send the same requests, which are computed once."""


def estimate_scoring_stage(
    size: WorkloadSize,
    prompt_count: float,
    row_count: float,
    demo_count: int,
    added_length: float = 0,
    deduplication_key: str | None = None,
) -> StageEstimate:
    """Estimate running `prompt_count` prompts on `row_count` rows each.

    `added_length` is how many tokens longer their instruction and hints are than the task's.
    """
    prefix_length = size.instruction_length + added_length + demo_count * size.row_length
    request_count = prompt_count * row_count
    return StageEstimate(
        prompt_count, request_count, prefix_length, size.row_length, deduplication_key
    )


def estimate_test_stage(
    size: WorkloadSize, demo_count: int, added_length: float = 0
) -> StageEstimate:
    """Estimate running one prompt on the test rows."""
    return estimate_scoring_stage(size, 1, size.test_count, demo_count, added_length)
