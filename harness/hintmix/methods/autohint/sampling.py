"""AutoHint's sampling strategies (section 3.4), which select the hints of one summary."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from hintmix.core.task import Row
from hintmix.core.vectors import compute_weighted_sum
from hintmix.methods.autohint.settings import AutoHintSettings
from hintmix.methods.context import SearchContext


class RowHint(NamedTuple):
    row: Row
    hint: str


class HintSampling(NamedTuple):
    """The field names are keys of search.json."""

    strategy: str
    size: int
    """The paper's K."""
    clusters: int | None


def list_sampling_configs(context: SearchContext) -> list[HintSampling]:
    """Return a configuration for each candidate, with the strategies in round-robin order."""
    settings = context.get_settings(AutoHintSettings)
    strategies = [s for s in settings.strategies if s != "random-balanced" or context.labels]

    def list_strategy_configs(strategy: str) -> list[HintSampling]:
        cluster_counts = settings.cluster_counts if strategy == "clustering" else [None]
        return [HintSampling(strategy, size, n) for n in cluster_counts for size in settings.sizes]

    config_cycles = [cycle(list_strategy_configs(s)) for s in strategies or ["random"]]
    return list(islice(map(next, cycle(config_cycles)), settings.candidate_count))


def sample_hints(
    context: SearchContext, residual: Sequence[RowHint], config: HintSampling, stream_key: str
) -> list[RowHint]:
    """Sample K hints from each group: all of `residual`, each label, or each cluster."""
    groups: Sequence[Sequence[RowHint]] = [residual]
    if config.strategy == "random-balanced":
        hints_by_label = defaultdict(list)
        for item in residual:
            hints_by_label[item.row.answers[0].casefold()].append(item)
        groups = list(hints_by_label.values())
    elif config.clusters:
        # Equation 3.
        columns = zip(*((row.input, row.answers[0], hint) for row, hint in residual), strict=True)
        weights = context.get_settings(AutoHintSettings).weights
        features = compute_weighted_sum(list(map(context.embed_texts, columns)), weights)
        clustering = context.cluster_embedding(features, config.clusters)
        groups = [[residual[index] for index in members] for members in clustering.members]
    rng = context.get_rng(stream_key)
    return [item for group in groups for item in rng.sample(group, min(config.size, len(group)))]
