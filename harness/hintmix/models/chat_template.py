"""Applies a model's chat template without passing message contents through it.

The template is rendered once per sequence of roles, with markers as the contents. It therefore
cannot interpret or alter user text, and template text stays distinguishable from user text.
"""

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from hintmix.core.request import Message
from hintmix.errors import UsageError
from hintmix.models.config import ModelSettings

# Some templates print the current date, which would change every prompt at midnight. transformers
# passes no functions into a template, so a macro shadows its `strftime_now`.
_FIXED_DATE_FIELDS = {
    f"%{code}": date(2025, 1, 15).strftime(f"%{code}") for code in "aAbBdHIjmMpSyY"
}
_STRFTIME_NOW_MACRO = """\
{%- macro strftime_now(format) -%}
  {%- set text = namespace(value=format.replace("%-", "%")) -%}
  {%- for code, value in fixed_date_fields.items() -%}
    {%- set text.value = text.value.replace(code, value) -%}
  {%- endfor -%}
  {{- text.value -}}
{%- endmacro %}
"""
# In Harmony (gpt-oss), the assistant's header names a channel: one for reasoning, one for answers.
_HARMONY_HEADER = "<|start|>assistant"
_HARMONY_FINAL_CHANNEL = "<|channel|>final<|message|>"
_HARMONY_THINKING_TAGS = ("<|channel|>analysis<|message|>", "<|end|>")
_CONTENT_MARKER = re.compile("\ufdd0(\\d+)\ufdd1")


class ChatTemplate:
    """The chat template of a transformers tokenizer, rendered as segments between messages."""

    def __init__(self, tokenizer: Any, settings: ModelSettings) -> None:
        self.source: str = tokenizer.get_chat_template()
        self._tokenizer = tokenizer
        self._settings = settings
        self._segments_by_roles: dict[tuple[str, ...], list[str]] = {}
        self._is_harmony = _HARMONY_HEADER in self.source and "<|channel|>" in self.source
        self.thinking_tags = _HARMONY_THINKING_TAGS if self._is_harmony else settings.thinking_tags
        self.answer_separator = (
            _HARMONY_HEADER + _HARMONY_FINAL_CHANNEL if self._is_harmony else "\n\n"
        )
        """The text between the tag that closes the reasoning and the answer."""

    def render(self, messages: Sequence[Message]) -> tuple[list[str], list[str]]:
        """Return the template segments, and the message contents that go between them.

        The last segment opens the assistant's turn, and the reasoning block if one comes first.
        If the template does not support the system role, the system message is prepended to the
        first user message.
        """
        if messages[0].role == "system" and not self._supports_system_role:
            system_message, user_message, *later_messages = messages
            merged_content = f"{system_message.content}\n\n{user_message.content}"
            messages = [Message("user", merged_content), *later_messages]
        roles = tuple(message.role for message in messages)
        return self._get_segments(roles), [message.content for message in messages]

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether a rendered conversation ends inside a reasoning block."""
        return self._get_segments(("user",))[-1].rstrip().endswith(self.thinking_tags[0])

    @cached_property
    def _supports_system_role(self) -> bool:
        try:
            self._get_segments(("system", "user"))
            self._get_segments(("system", "user", "assistant", "user"))
        except UsageError:
            return False
        return True

    def _get_segments(self, roles: tuple[str, ...]) -> list[str]:
        if roles not in self._segments_by_roles:
            self._segments_by_roles[roles] = self._render_segments(roles)
        return self._segments_by_roles[roles]

    def _render_segments(self, roles: tuple[str, ...]) -> list[str]:
        marker_messages = [
            {"role": role, "content": f"\ufdd0{index}\ufdd1"} for index, role in enumerate(roles)
        ]
        try:
            rendered = self._tokenizer.apply_chat_template(
                marker_messages,
                chat_template=_STRFTIME_NOW_MACRO + self.source,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=self._settings.thinking,
                fixed_date_fields=_FIXED_DATE_FIELDS,
            )
        except TemplateError as error:
            raise UsageError(f"The model's chat template failed: {error}") from None
        parts = _CONTENT_MARKER.split(rendered)
        segments, message_indices = parts[::2], parts[1::2]
        if message_indices != [str(index) for index in range(len(roles))]:
            raise UsageError(
                "The model's chat template drops, repeats or reorders messages with the roles "
                f"{', '.join(roles)}. Use the `completion` framing."
            )
        start_tag = self.thinking_tags[0]
        if self._is_harmony:
            channel = start_tag if self._settings.thinking else _HARMONY_FINAL_CHANNEL
            segments[-1] = segments[-1].rpartition(_HARMONY_HEADER)[0] + _HARMONY_HEADER + channel
        elif self._settings.thinking and start_tag not in segments[-1]:
            segments[-1] += f"{start_tag}\n"
        return segments
