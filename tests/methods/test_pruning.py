"""Candidate pruning reduces evaluations without changing the selection."""

from statistics import fmean
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from hintmix.inference.batcher import RequestBatcher
from hintmix.inference.journal import Journal
from hintmix.methods.pruning import select_top_candidates
from hintmix.methods.settings import ShortcutSettings
from hintmix.utils.progress import Progress


def run_selection(score_table, top_k):
    """Select the top `top_k` of `score_table[candidate][row]`; also count evaluations."""
    evaluated_pairs = []

    async def score_experts(_, items):
        evaluated_pairs.extend((item.expert, row) for item in items for row in item.rows)
        return [[score_table[item.expert][row] for row in item.rows] for item in items]

    context = SimpleNamespace(
        score_experts=score_experts, get_settings=lambda _: ShortcutSettings()
    )
    candidate_group = range(len(score_table)), range(len(score_table[0]))
    [means] = RequestBatcher(lambda _: Journal(), Progress(False)).run(
        select_top_candidates(context, "", [candidate_group], top_k)
    )
    assert len(evaluated_pairs) == len(set(evaluated_pairs))
    return means, len(evaluated_pairs)


@settings(max_examples=300)
@given(st.data(), st.integers(1, 20), st.integers(1, 3))
def test_select_top_candidates_matches_exhaustive_ranking_including_ties(data, row_count, top_k):
    scores = st.lists(
        st.sampled_from([0.0, 1.0, 1.0, 0.1, 2 / 3]), min_size=row_count, max_size=row_count
    )
    score_table = data.draw(st.lists(scores, min_size=1, max_size=5))
    score_table += score_table[:2]
    ranked = sorted(enumerate(map(fmean, score_table)), key=lambda entry: -entry[1])
    assert list(run_selection(score_table, top_k)[0].items())[:top_k] == ranked[:top_k]


def test_select_top_candidates_skips_rows_of_dominated_candidates():
    # All 10 candidates are scored on 10 rows, and only the best on the remaining 70: it makes
    # 8 errors in total, whereas every other candidate already has 10.
    score_table = [[0.0] * 80] * 9 + [[1.0] * 72 + [0.0] * 8]
    assert run_selection(score_table, 1) == ({9: 0.9}, 10 * 10 + 70)
