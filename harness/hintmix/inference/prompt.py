"""The public `Prompt` class, and its file, prompt.json."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from hintmix.core.prompt import PromptSpec
from hintmix.core.rendering import render_instruction, render_prompt
from hintmix.data.tables.columns import ColumnSelection, format_input
from hintmix.errors import UsageError
from hintmix.inference.prompt_execution import route_with_encoder
from hintmix.models.presets import is_public_name
from hintmix.utils.storage import read_versioned, write_versioned

FORMAT_VERSION = 2

PromptInput = str | Mapping[str, Any]
"""A text, or a row's values by column name."""


class Predictor(Protocol):
    def predict(self, prompt: "Prompt", inputs: Sequence[PromptInput]) -> list[str]: ...


class Prompt(PromptSpec):
    """A tested prompt. Its fields are the keys of prompt.json."""

    model: str | None = None
    """The preset or hub ID that it was optimized for. A local directory is not recorded."""
    columns: tuple[str, ...] = ()
    """The columns of the user's table that make up an input."""

    def predict(self, model: Predictor, inputs: Sequence[PromptInput]) -> list[str]:
        """Return the prediction of `model` for each input.

        Args:
            model: A model from `load_model`.
            inputs: Texts, or dicts with the prompt's `columns`.
        """
        return model.predict(self, inputs)

    def messages(self, text: PromptInput) -> list[dict[str, str]]:
        """Return the chat messages for one input, to send with another client.

        In `prefill` framing, the last is the start of the assistant's turn, to be continued. In
        `completion` framing there is one, with raw text to send without a chat template.

        Args:
            text: A text, or a dict with the prompt's `columns`.
        """
        [text] = self.format_inputs([text])
        [(_, expert)] = route_with_encoder(self, [text])
        instruction = render_instruction(expert, self.layout)
        rendered = render_prompt(self.framing, self.layout, instruction, text, expert.demos)
        messages = [message._asdict() for message in rendered.messages]
        if rendered.assistant_prefix:
            role = "assistant" if messages else "user"
            messages.append({"role": role, "content": rendered.assistant_prefix})
        return messages

    def save(self, path: str | Path) -> None:
        """Write the prompt as JSON.

        Args:
            path: The file to write. An encoder in a local directory is recorded as `./NAME`, so
                that the file holds no local path.
        """
        prompt = self
        if self.router and not is_public_name(self.router.encoder):
            prompt = self.with_encoder(f"./{Path(self.router.encoder).resolve().name}")
        write_versioned(Path(path), FORMAT_VERSION, prompt.model_dump(mode="json"))

    def format_inputs(self, inputs: Iterable[PromptInput]) -> list[str]:
        """Return each of `inputs` as the text that the model receives."""
        if isinstance(inputs, str | Mapping):
            raise UsageError("inputs must be a list of strings or of dicts, even for one input.")
        selection = ColumnSelection.for_inputs(self.columns)
        texts = []
        for value in inputs:
            if isinstance(value, str):
                texts.append(value.strip())
            elif isinstance(value, Mapping):
                column_names = selection.resolve(list(value)).inputs
                texts.append(format_input(self.columns, [value[name] for name in column_names]))
            else:
                raise UsageError(
                    f"inputs must be a list of strings or of dicts, got {value!r:.80}."
                )
        return texts

    def with_encoder(self, encoder: str | Path | None) -> Self:
        """Return a copy whose router uses `encoder`, if there is a router and an `encoder`."""
        if not encoder or not self.router:
            return self
        router = self.router.model_copy(update={"encoder": str(encoder)})
        return self.model_copy(update={"router": router})


def load_prompt(path: str | Path, encoder: str | Path | None = None) -> Prompt:
    """Read a prompt.json. It is plain data, so loading it runs no code.

    Args:
        path: The file to read.
        encoder: The directory of the router's encoder, if that was a local one.
    """
    return Prompt.parse(read_versioned(Path(path), FORMAT_VERSION), path).with_encoder(encoder)
