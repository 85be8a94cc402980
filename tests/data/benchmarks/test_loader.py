"""Tests of the tasks that `load_benchmark` builds, mostly from the published files."""

import pytest

from helpers.fakes import get_last_input, make_fake_model
from hintmix import UsageError, load_task, optimize
from hintmix.data.loader import expand_target
from hintmix.data.splits import split_task
from hintmix.scoring.scorer import Scorer

# Each line has a suite name, then (task, rows to split, test rows) triples. The counts are the
# ones that the datasets' authors report.
_ROW_COUNT_TABLE = """
ii active_to_passive 900 100 antonyms 2592 100 auto_categorization 163 100 auto_debugging 10 8
ii cause_and_effect 26 25 common_concept 17 16 diff 4950 100 first_word_letter 3306 100
ii informal_to_formal 15 15 larger_animal 3028 100 letters_list 3306 100 negation 904 100
ii num_to_verbal 9900 100 orthography_starts_with 3000 100 rhymes 3000 100
ii second_word_letter 3306 100 sentence_similarity 3716 100 sentiment 1167 100
ii singular_to_plural 1943 100 sum 4950 100 synonyms 2222 100 taxonomy_animal 3000 100
ii translation_en-de 2808 100 translation_en-es 2711 100 translation_en-fr 2811 100
ii word_in_context 4084 100
bbii causal_judgment 190 0 epistemic_reasoning 2000 0 implicatures 492 0 winowhy 2865 0
bbii logical_fallacy_detection 2800 0 navigate 1000 0 presuppositions_as_nli 735 0 snarks 181 0
bbii sports_understanding 1000 0 disambiguation_qa 258 0 movie_recommendation 500 0
bbii question_selection 1590 0 ruin_names 448 0 timedial 2550 0 linguistics_puzzles 2000 0
bbii gender_inclusive_sentences_german 200 0 object_counting 1000 0 operators 211 0 tense 286 0
bbii word_sorting 1900 0 word_unscrambling 8917 0 dyck_languages 1000 0
superni conala_calculate_mean 5000 0 conala_list_index_subtraction 4918 0
superni conala_list_index_addition 5000 0 mathdataset_answer_generation 3985 0
superni mathdataset_classification 3983 0 code_x_glue_information_retrieval 373 0
superni mathqa_gain 6417 0 mathqa_general 6452 0 mathqa_other 2270 0 mathqa_geometry 2621 0
superni mathqa_probability 572 0
superni semeval_2019_task10_closed_vocabulary_mathematical_answer_generation 683 0
superni semeval_2019_task10_open_vocabulary_mathematical_answer_generation 243 0
cot gsm8k 7473 1319 multiarith 600 0
bbh causal_judgement 187 0 snarks 178 0 penguins_in_a_table 146 0
starter tickets 144 0 conversions 150 0
"""
EXPECTED_ROW_COUNTS = dict.fromkeys(expand_target("bbh"), (250, 0)) | {
    f"{suite}/{fields[index]}": (int(fields[index + 1]), int(fields[index + 2]))
    for suite, *fields in map(str.split, _ROW_COUNT_TABLE.strip().splitlines())
    for index in range(0, len(fields), 3)
}
EXPECTED_SKIPPED_IDS = {
    "bbh/movie_recommendation": [163],
    "bbh/ruin_names": [99, 144],
    "bbh/snarks": [88],
}


def get_default_splits(task, seed=0):
    split = split_task(task, seed)
    return split.train, split.validation, split.test


def assert_disjoint(sets):
    assert len(set().union(*sets)) == sum(map(len, sets))


@pytest.mark.parametrize("name", EXPECTED_ROW_COUNTS)
def test_bundled_task_is_complete_and_scorable_with_disjoint_splits(name, request):
    if not name.startswith("starter"):
        request.getfixturevalue("mirror")
    task = load_task(name)
    assert [int(entry.split()[0]) for entry in task.skipped] == EXPECTED_SKIPPED_IDS.get(name, [])
    assert (len(task.rows) + len(task.skipped), len(task.test_rows)) == EXPECTED_ROW_COUNTS[name]
    assert task.instruction

    rows = task.rows + task.test_rows
    assert len({row.id for row in rows}) == len(rows)
    assert all(row.input and row.input == row.input.strip() for row in rows)
    for scoring in ("standard", "published"):
        scorer = Scorer(task.metric, scoring, task.labels)
        assert scorer.compute_mean_score(rows, [row.output for row in rows]) == 100

    for seed in (0, 1):
        input_sets = [
            {row.input.casefold() for row in split_rows}
            for split_rows in get_default_splits(task, seed)
        ]
        assert all(input_sets)
        assert_disjoint(input_sets)


def test_choice_tasks_score_zero_for_every_incorrect_option(mirror):
    for name in EXPECTED_ROW_COUNTS:
        if (task := load_task(name)).metric == "choice":
            scorer = Scorer("choice", labels=task.labels)
            for row in task.rows[:300]:
                labels = [aliases[0] for aliases in row.options or task.labels]
                outputs = [label for label in labels if label not in row.answers]
                assert scorer.compute_mean_score([row] * len(outputs), outputs) == 0, (name, row.id)


@pytest.mark.parametrize(
    ("name", "get_group_key"),
    [
        ("bbii/winowhy", lambda row: row.input.split(" The '")[0]),
        ("bbii/logical_fallacy_detection", lambda row: row.input.split("'Invalid'? ")[-1]),
        ("bbii/ruin_names", lambda row: row.input.split("\n")[0]),
        ("ii/antonyms", lambda row: frozenset([row.input, row.answers[0]])),
    ],
)
def test_grouped_rows_stay_in_one_split(mirror, name, get_group_key):
    assert_disjoint([set(map(get_group_key, rows)) for rows in get_default_splits(load_task(name))])


@pytest.mark.parametrize(
    ("name", "expected_sizes"),
    [
        ("ii/sentiment", (100, 400, 100)),
        ("ii/informal_to_formal", (7, 8, 15)),
        ("cot/gsm8k", (100, 400, 100)),
        ("bbh/navigate", (75, 75, 100)),
        ("bbii/epistemic_reasoning", (1200, 400, 400)),
    ],
)
def test_default_split_sizes_match_the_papers(mirror, name, expected_sizes):
    assert tuple(map(len, get_default_splits(load_task(name)))) == expected_sizes


def test_answer_after_separates_rationale_from_answer(mirror):
    row = load_task("cot/gsm8k").rows[0]
    assert row.answers == ("72",)
    assert "<<" not in row.output
    assert row.output.endswith("in April and May.\nThe answer is 72.")


def test_decimals_accepts_zero_padded_answer(mirror):
    rows = load_task("superni/conala_calculate_mean").rows
    one_decimal_row = next(row for row in rows if row.output[-2] == ".")
    assert f"{one_decimal_row.output}00" in one_decimal_row.answers


@pytest.mark.parametrize(
    ("name", "format_output"),
    [
        ("cot/multiarith", "Step 1: add 2 and 3.\nThe answer is {}.".format),
        ("bbii/navigate", {"True": "Yes, you do.", "False": "No."}.get),
    ],
)
def test_task_scores_100_when_model_follows_instruction(mirror, name, format_output):
    answers_by_input = {row.input: row.answers[0] for row in load_task(name).rows}
    model = make_fake_model(lambda prompt: format_output(answers_by_input[get_last_input(prompt)]))
    assert optimize(name, model, "zero-shot", framing="chat").score == 100


@pytest.mark.parametrize("name", expand_target("superni"))
def test_superni_labels_equal_distinct_answers_of_classification_tasks(mirror, name):
    task = load_task(name)
    answers = {answer for row in task.rows for answer in row.answers}
    expected_labels = sorted(answers) if len(answers) <= 10 else []
    assert [aliases[0] for aliases in task.labels] == expected_labels
    assert task.metric == "rouge-l"


def test_load_benchmark_raises_usage_error_when_instruction_is_not_a_string(write_file):
    write_file("pets.csv", "input,output\ncat,meow\n")
    write_file("instructions.json", '{"annotations": [7]}')
    write_file(
        "mine.toml",
        '[tasks.pets]\nformat = "table"\nrows = "pets.csv"\ninstructions = "instructions.json"\n',
    )
    with pytest.raises(UsageError, match=r"instructions\.json.*annotations\[0\].*got 7"):
        load_task("mine.toml/pets")
