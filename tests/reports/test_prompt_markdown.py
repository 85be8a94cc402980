"""Markdown code blocks in prompt.md."""

from hintmix.reports.prompt_markdown import format_code_block


def test_format_code_block_uses_longer_fence_than_content():
    assert format_code_block("```\n<script>") == "````text\n```\n<script>\n````"
