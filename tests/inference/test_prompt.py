"""`Prompt`: loading prompt.json and rendering messages for other clients."""

import json

import pytest
from transformers import AutoTokenizer

import hintmix
from helpers.fakes import (
    make_fake_model,
    make_word_task,
)
from hintmix import UsageError
from hintmix.core.prompt import FRAMINGS
from hintmix.core.rendering import render_prompt


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 3}, "Upgrade hintmix"),
        ({"framing": "sideways"}, "framing"),
        ({"label_offsets": [1.0]}, "one value per label"),
        ({"router": {"kind": "neighbours", "encoder": "e", "count": 1}}, "no demos"),
        ({"experts": []}, "experts"),
        ({"experts": [{}, {}]}, "1 routes, but there are 2 experts"),
        ({"layout": {"hint": "{hint.__class__} {other}"}}, "placeholder"),
    ],
)
def test_load_prompt_rejects_invalid_file(tmp_path, overrides, message):
    path = tmp_path / "prompt.json"
    hintmix.optimize(make_word_task(), make_fake_model(lambda _: ""), "zero-shot").prompt.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(UsageError, match=message):
        hintmix.load_prompt(path)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_messages_reproduce_token_ids_with_transformers_tokenizer(
    small_model, real_encoder, framing
):
    model = hintmix.load_model(small_model, "transformers")
    engine = model.load()
    sent_token_ids, generate = [], engine.generate

    def record_and_generate(requests):
        sent_token_ids.extend(request.prompt_token_ids.tolist() for request in requests)
        return generate(requests)

    engine.generate = record_and_generate
    result = hintmix.optimize(
        "starter/tickets", model, "knn", framing=framing, test=2, max_tokens=1
    )
    result.prompt.save("prompt.json")

    tokenizer = AutoTokenizer.from_pretrained(model.checkpoint.directory)
    for row in result.rows:
        messages = hintmix.load_prompt("prompt.json").messages(row.input)
        template_option = (
            "continue_final_message" if framing == "prefill" else "add_generation_prompt"
        )
        encoded = (
            tokenizer(messages[0]["content"])
            if framing == "completion"
            else tokenizer.apply_chat_template(messages, **{template_option: True})
        )
        assert encoded["input_ids"] in sent_token_ids


def test_messages_format_multiple_columns_as_in_training():
    table = [{"Title": f"t{n}", "Body": f"b{n}", "label": str(n)} for n in range(20)]
    task = hintmix.load_task(table, input=["title", "body"])
    prompt = hintmix.optimize(task, make_fake_model(str), "zero-shot", framing="chat").prompt
    [message] = prompt.messages({"BODY": "y", "title": "x", "id": 1})
    assert (
        message["content"]
        == render_prompt("chat", prompt.layout, "", "Title: x\nBody: y", ()).messages[0][1]
    )
