"""Readers for the file formats of the published benchmarks.

A row's ID is the reader's `id_prefix` followed by the row's zero-based index in the file.
"""

import json
import random
import re
from collections.abc import Iterable
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from hintmix.core.task import Row
from hintmix.data.rows import LoadedRows, normalize_answers
from hintmix.utils.config import ensure_list

_BBH_OPTION = re.compile(r"^(\([A-Z]\)) *(.*?) *$", re.MULTILINE)


def read_instruction_induction(path: Path, id_prefix: str) -> LoadedRows:
    """Read an Instruction Induction file."""
    examples = json.loads(path.read_bytes())["examples"].values()
    rows = [
        _parse_induction_example(f"{id_prefix}{index}", example, index)
        for index, example in enumerate(examples)
    ]
    return LoadedRows(rows)


def _parse_induction_example(row_id: str, example: dict[str, Any], index: int) -> Row:
    if "cause" in example:
        cause, effect = example["cause"], example["effect"]
        # Alternate the order, so that the position does not leak the answer.
        first, second = (cause, effect) if index % 2 == 0 else (effect, cause)
        text = f"Sentence 1: {first} Sentence 2: {second}"
        return Row(row_id, text, normalize_answers([cause]), group_key=cause)
    if "items" in example:
        concepts = normalize_answers([example["concept"], *example["all_common_concepts"]])
        return Row(row_id, ", ".join(example["items"]), concepts)

    text = example["input"].strip()
    if "other_rhymes" in example:
        # The published answers include the input word, so copying the input would score 100%.
        rhymes = normalize_answers([example["output"], *example["other_rhymes"]])
        answers = tuple(word for word in rhymes if word.casefold() != text.casefold())
        return Row(row_id, text, answers, published_answers=rhymes)
    if "possible_translations" in example:
        translations = normalize_answers([example["output"], *example["possible_translations"]])
        # Some include a dictionary gloss: "for vehicles: Standplatz", "Buch ; dialect: buch".
        headwords = (entry.partition(";")[0].rpartition(":")[2] for entry in translations)
        answers = normalize_answers([*translations, *headwords])
        return Row(row_id, text, answers, published_answers=translations)
    answers = normalize_answers([example["output"], *example.get("possible_outputs", ())])
    return Row(row_id, text, answers)


def read_big_bench(path: Path, id_prefix: str) -> LoadedRows:
    """Read a BIG-bench task.json.

    If all multiple-choice examples have the same choices, those become the task's labels.
    Otherwise, each input lists its choices as lettered options.
    """
    document = json.loads(path.read_bytes())
    examples = document["examples"]
    data = LoadedRows(instruction=document.get("task_prefix", "").strip())
    choice_sets = {
        frozenset(example["target_scores"]) for example in examples if "target" not in example
    }
    if len(choice_sets) == 1:
        data.labels = tuple((label,) for label in sorted(choice_sets.pop()))

    for index, example in enumerate(examples):
        row_id, text = f"{id_prefix}{index}", example["input"].strip()
        if "task_prefix" in example:
            # Three `tense` examples have the target tense here instead of in their input.
            text = f"{text.removesuffix(':')} Change tense to {example['task_prefix']}:"
        if "target" in example:
            data.rows.append(Row(row_id, text, normalize_answers(ensure_list(example["target"]))))
            continue
        scores = example["target_scores"]
        correct_choices = normalize_answers(
            choice for choice, score in scores.items() if score == 1
        )
        if data.labels:
            row = Row(row_id, text, correct_choices)
        else:
            row = _build_multiple_choice_row(
                row_id, text, normalize_answers(scores), correct_choices
            )
        data.rows.append(row)
    return data


def _build_multiple_choice_row(
    row_id: str, text: str, choices: Iterable[str], correct_choices: tuple[str, ...]
) -> Row:
    # Some tasks always list the correct choice first. Sorting makes the shuffle independent of
    # the file's order.
    shuffled_choices = sorted(choices)
    random.Random(f"{row_id} {text}").shuffle(shuffled_choices)
    options = tuple(
        (f"({ascii_uppercase[index]})", choice) for index, choice in enumerate(shuffled_choices)
    )
    options_text = "\n".join(map(" ".join, options))
    answers = tuple(letter for letter, choice in options if choice in correct_choices)
    return Row(row_id, f"{text}\nOptions:\n{options_text}", answers, options, group_key=text)


def read_bbh(path: Path, id_prefix: str) -> LoadedRows:
    """Read a BIG-Bench Hard file, skipping examples whose options are malformed."""
    data = LoadedRows()
    for index, example in enumerate(json.loads(path.read_bytes())["examples"]):
        row_id = f"{id_prefix}{index}"
        text, answer = example["input"].strip(), example["target"].strip()
        question, _, options_text = text.rpartition("\nOptions:\n")
        options = tuple(_BBH_OPTION.findall(options_text)) if question else ()
        if options and (len(options) < 2 or answer not in dict(options)):
            data.skipped.append(f"{row_id} (its answer is not one of several options)")
        else:
            data.rows.append(Row(row_id, text, (answer,), options))
    return data


def read_superni(path: Path, id_prefix: str) -> LoadedRows:
    """Read a Super-NaturalInstructions file, using its definition as the instruction."""
    document = json.loads(path.read_bytes())
    rows = [
        Row(
            f"{id_prefix}{index}",
            instance["input"].strip(),
            normalize_answers(ensure_list(instance["output"])),
        )
        for index, instance in enumerate(document["Instances"])
    ]
    return LoadedRows(rows, instruction=" ".join(ensure_list(document["Definition"])).strip())


READERS_BY_FORMAT = {
    "instruction-induction": read_instruction_induction,
    "big-bench": read_big_bench,
    "bbh": read_bbh,
    "superni": read_superni,
}
