"""Runs DSPy's MIPROv2 on a `ModelClient`, at its `light` setting and with hintmix's demo count."""

from typing import Any

import dspy

from hintmix.core.prompt import Demo, Expert
from hintmix.core.request import ModelOutput
from model_client import ModelClient


def _build_expert(signature: Any, examples: Any) -> Expert:
    demos = tuple(Demo(example["text"], example["answer"]) for example in examples)
    return Expert(signature.instructions, demos=demos)


class _DspyAdapter(dspy.Adapter):
    """Renders hintmix's prompts, because a small model cannot follow DSPy's field-marker format."""

    def __init__(self, client: ModelClient) -> None:
        super().__init__()
        self._client = client

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        [(name, field)] = signature.output_fields.items()
        if name == "answer":
            expert = _build_expert(signature, demos)
            [output] = self._client.generate_outputs(expert, [inputs["text"]])
            return [{name: output.text}]
        input_lines = (f"{key}: {inputs[key]}" for key in signature.input_fields if key in inputs)
        output_instruction = f"Write the {name}: {field.json_schema_extra['desc']}"
        message = "\n\n".join([signature.instructions, *input_lines, output_instruction])
        return [{name: self._client.generate_proposal(message, f"{name}:", stop="\n\n")}]


class _StubLM(dspy.BaseLM):
    """DSPy requires a language model, but `_DspyAdapter` never calls it."""

    def inspect_history(self, *_: Any, **__: Any) -> None:
        pass


def run_mipro(client: ModelClient) -> Expert:
    """Search on the task of `client`, and return the best prompt."""
    data = client.data
    rows_by_input = {row.input: row for row in (*data.train, *data.validation)}
    train, validation = (
        [dspy.Example(text=row.input, answer=row.output).with_inputs("text") for row in rows]
        for rows in (data.train, data.validation)
    )

    def score_prediction(example: Any, prediction: Any, trace: Any = None) -> float:
        output = ModelOutput(prediction.answer, "complete")
        return client.score_output(rows_by_input[example.text], output)

    stub_lm = _StubLM("hintmix", temperature=0, max_tokens=1)
    with dspy.context(lm=stub_lm, adapter=_DspyAdapter(client)):
        optimizer = dspy.MIPROv2(
            score_prediction,
            auto="light",
            max_labeled_demos=data.demo_count,
            num_threads=50,
            seed=data.seed,
        )
        program = dspy.Predict(dspy.Signature("text -> answer", data.instruction))
        # The program is a single call, so a description of it would not inform the proposer.
        best_program = optimizer.compile(
            program, trainset=train, valset=validation, program_aware_proposer=False
        )
    return _build_expert(best_program.signature, best_program.demos)
