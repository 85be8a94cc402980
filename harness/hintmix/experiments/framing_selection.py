"""Ranks the framings on a few validation rows, with a prompt that depends on no method."""

from statistics import fmean

from hintmix.core.prompt import Expert, Framing
from hintmix.experiments.options import CellOptions
from hintmix.methods.ape import propose_instructions
from hintmix.methods.baselines import sample_demos
from hintmix.methods.context import EvaluationItem, SearchContext
from hintmix.models.tokenizer import PromptTokenizer

# The earlier framing wins a tie: it is more often the best.
_ORDER_WITHOUT_DEMOS: tuple[Framing, ...] = ("prefill", "chat", "turns", "completion")
_ORDER_WITH_DEMOS: tuple[Framing, ...] = ("completion", "turns", "prefill", "chat")


class FramingSelector:
    """All methods of a task instance send the same requests here, and so get the same ranking."""

    def __init__(
        self, context: SearchContext, options: CellOptions, tokenizer: PromptTokenizer
    ) -> None:
        """`context` is not the method's, so that these tokens are outside its usage and budget."""
        self.scores: dict[str, dict[Framing, float]] = {}
        """result.json's `framing_scores`."""
        self._context = context
        self._options = options
        self._chat_template = tokenizer.chat_template

    async def rank_framings(self, *, with_demos: bool) -> list[Framing]:
        """Return the user's framing, or else all possible ones, best first."""
        if self._options.framing != "auto":
            return [self._options.framing]
        if not self._chat_template:
            return ["completion"]
        key = "with_demos" if with_demos else "without_demos"
        if key not in self.scores:
            self.scores[key] = await self._score_framings(with_demos=with_demos)
        scores = self.scores[key]
        return sorted(scores, key=lambda framing: -scores[framing])

    async def _score_framings(self, *, with_demos: bool) -> dict[Framing, float]:
        context, instruction = self._context, self._context.instruction
        if not instruction and not with_demos:
            instruction = next(iter(await propose_instructions(context)), "")
        expert = Expert(instruction, demos=sample_demos(context) if with_demos else ())
        rows = context.validation[: self._options.settings.framing.rows]
        framings = list(_ORDER_WITH_DEMOS if with_demos else _ORDER_WITHOUT_DEMOS)
        # Without its chat template, a reasoning model would not reason.
        if self._chat_template and self._chat_template.opens_reasoning:
            framings.remove("completion")
        items = [EvaluationItem(expert, rows, framing) for framing in framings]
        row_scores = await context.score_experts("selecting a framing", items)
        return {f: 100 * fmean(scores) for f, scores in zip(framings, row_scores, strict=True)}
