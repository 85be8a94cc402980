"""What does and does not change a cell's ID."""

from dataclasses import replace

import pytest
from pydantic import create_model

import hintmix
from helpers.fakes import make_fake_model, make_word_task, respond_correctly
from hintmix.experiments.cell_id import describe_method
from hintmix.experiments.config import Experiment, ExperimentKeywords
from hintmix.experiments.options import CellKeywords, CellOptions, SearchSettings
from hintmix.methods.ape import APE, ApeSettings
from hintmix.methods.registry import METHODS


def optimize_few_shot():
    model = make_fake_model(respond_correctly)
    return hintmix.optimize(make_word_task(), model, "few-shot", framing="chat", out="run").summary


def test_new_setting_is_hashed_only_when_not_default():
    section_type = create_model("ApeSettings", __base__=ApeSettings, new_key=(int, 1))

    def describe(section):
        return describe_method("ape", APE, SearchSettings(ape=section), ["ape"])

    assert describe(section_type()) == describe(section_type(new_key=1)) == describe(ApeSettings())
    assert describe(section_type(new_key=2))["ape"]["new_key"] == 2


def test_new_method_version_makes_cell_in_separate_column(monkeypatch):
    first = optimize_few_shot()
    monkeypatch.setitem(METHODS, "few-shot", replace(METHODS["few-shot"], version=2))
    second = optimize_few_shot()
    assert "method" not in first.settings
    assert second.settings["method"] == {"version": 2}
    assert second.folder != first.folder
    table = hintmix.render(hintmix.report("run"), "markdown", "scores")
    assert "| few-shot | few-shot (method.version=2) |" in table


def test_proposal_seeds_depend_on_seed_key_and_not_on_phase():
    def get_seed(phase, seed_key):
        async def search(context):
            await context.generate_proposals(
                phase,
                str,
                [["example"]],
                assistant_prefix="",
                sampling_params=hintmix.methods.SamplingParams(4, temperature=1),
                seed_key=seed_key,
            )
            return hintmix.methods.PromptMixture(experts=(hintmix.methods.Expert(),))

        model = make_fake_model(lambda _: "text")
        hintmix.optimize(make_word_task(), model, search, framing="chat")
        return model.engine.requests[0].seed

    assert get_seed("a label", "key") == get_seed("another label", "key") != get_seed("a label", "")


@pytest.mark.parametrize(
    ("keywords", "options_type"), [(CellKeywords, CellOptions), (ExperimentKeywords, Experiment)]
)
def test_typed_keywords_match_option_fields(keywords, options_type):
    assert keywords.__optional_keys__ == options_type.model_fields.keys() - {"tasks"}
