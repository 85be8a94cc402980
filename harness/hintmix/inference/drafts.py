"""Tokenizes reference answers as drafts, which an engine may verify in one forward pass."""

from collections import defaultdict
from collections.abc import Sequence

from hintmix.core.prompt import Framing, PromptTemplate
from hintmix.core.rendering import render_prompt
from hintmix.core.request import Draft
from hintmix.core.task import Row
from hintmix.models.tokenizer import PromptTokenizer


class DraftCache:
    """The drafts of one task's rows. Each answer is tokenized once per framing."""

    def __init__(
        self, tokenizer: PromptTokenizer, template: PromptTemplate, max_tokens: int
    ) -> None:
        self._tokenizer = tokenizer
        self._template = template
        # Verifying n tokens also generates token n + 1.
        self._max_draft_length = max_tokens - 1
        self._drafts: dict[Framing, dict[str, Draft]] = defaultdict(dict)

    def get_drafts(self, framing: Framing, rows: Sequence[Row]) -> list[Draft]:
        """Return each row's first answer as the tokens that follow a prompt in `framing`.

        A row with a rationale has an empty draft: its output does not start with the answer.
        """
        drafts = self._drafts[framing]
        answers = {row.answers[0] for row in rows if not row.rationale}
        if new_answers := list(answers.difference(drafts)):
            new_drafts = self._tokenize_answers(framing, new_answers)
            drafts.update(zip(new_answers, new_drafts, strict=True))
        return [() if row.rationale else drafts[row.answers[0]] for row in rows]

    def _tokenize_answers(self, framing: Framing, answers: Sequence[str]) -> list[Draft]:
        """Tokenize after an empty prompt: a tokenizer treats the start of a text differently."""
        tokenizer = self._tokenizer
        prompt = render_prompt(framing, self._template, "", "", ())
        prompt_ids = tokenizer.encode([prompt])[0].tolist()
        start = len(prompt_ids)
        answer_prefix = prompt.assistant_prefix and f"{prompt.assistant_prefix} "
        template = prompt._replace(assistant_prefix=answer_prefix + tokenizer.input_placeholder)
        encodings = (ids.tolist() for ids in tokenizer.encode_with_inputs(template, answers))
        # An answer that merges with the prompt's last token has no tokenization after that token.
        return [
            tuple(ids[start : start + self._max_draft_length]) if ids[:start] == prompt_ids else ()
            for ids in encodings
        ]
