"""Runs the GEPA package on a `ModelClient`, with GEPA's default settings and reflection prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import gepa

from hintmix.core.prompt import Expert
from hintmix.core.task import Row
from model_client import ModelClient


@dataclass
class _GepaAdapter:
    """Implements the `gepa.GEPAAdapter` protocol."""

    client: ModelClient
    propose_new_texts: None = None

    def evaluate(
        self, batch: Sequence[Row], candidate: Mapping[str, str], capture_traces: bool = False
    ) -> Any:
        expert = Expert(candidate["instruction"], demos=self.client.demos)
        outputs = self.client.generate_outputs(expert, [row.input for row in batch])
        texts = [output.text for output in outputs]
        scores = list(map(self.client.score_output, batch, outputs))
        return gepa.EvaluationBatch(texts, scores, list(batch) if capture_traces else None)

    def make_reflective_dataset(self, _: Any, batch: Any, components: Sequence[str]) -> Any:
        records = [
            {
                "Inputs": row.input,
                "Generated Outputs": output,
                "Feedback": f"{'Right' if score == 1 else 'Wrong'}. The answer is: {row.output}",
            }
            for row, output, score in zip(
                batch.trajectories, batch.outputs, batch.scores, strict=True
            )
        ]
        return dict.fromkeys(components, records)


def run_gepa(client: ModelClient, token_budget: int) -> Expert:
    """Search until `client` has used `token_budget` tokens, and return the best prompt.

    GEPA optimizes only the instruction, so every candidate has the demos of `few-shot`.
    """

    def generate_reflection(prompt: str) -> str:
        return "```\n{}\n```".format(client.generate_proposal(prompt, "```\n", stop="```"))

    result = gepa.optimize(
        seed_candidate={"instruction": client.data.instruction},
        trainset=list(client.data.train),
        valset=list(client.data.validation),
        adapter=_GepaAdapter(client),
        reflection_lm=generate_reflection,
        stop_callbacks=lambda _: client.tokens_used >= token_budget,
        logger=SimpleNamespace(log=lambda _: None),
        seed=client.data.seed,
    )
    return Expert(result.best_candidate["instruction"], demos=client.demos)
