"""Seeded corruption of valid files. HINTMIX_FUZZ=N multiplies the number of cases by N."""

import copy
import errno
import json
import os
import random
from contextlib import contextmanager

from hintmix import HintmixError

SCALE = int(os.environ.get("HINTMIX_FUZZ", "1"))

FRAGMENTS = [
    *(
        "",
        " ",
        "\n",
        "\r",
        "\t",
        "\0",
        '"',
        "'",
        ",",
        ";",
        "|",
        "\\",
        "/",
        "..",
        "~",
        "*",
        "=",
        ":",
    ),
    *("[", "]", "{", "}", "{input}", "{x}", "%s", "$(false)", "<think>", "</think>", "<|im_end|>"),
    *("\ufeff", "\u2028", "\ufdd0", "İ", "²", "٣", "𝟙", "é", "😀", "NaN", "1e999", "-", "1/0", "0"),
    *("9" * 5000, "[" * 3000, "a" * 300, "(A)", "not ", "The answer is ", "Input:", "input", "."),
]
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, -0.0, 1e308, 2**63, 10**30, float("inf"), float("nan")),
    *(
        [],
        {},
        [[]],
        [None],
        [""],
        [1],
        [{}],
        {"": ""},
        {"a": {"b": 1}},
        "\ud800",
        "all",
        "os:getpid",
    ),
    *FRAGMENTS,
]


def generate_case_rngs(count):
    """Return one seeded RNG for each of `count * SCALE` cases."""
    return map(random.Random, range(count * SCALE))


def make_random_text(rng):
    """Concatenate up to six random `FRAGMENTS`."""
    return "".join(rng.choices(FRAGMENTS, k=rng.randint(0, 6)))


def corrupt_bytes(rng, content):
    """Replace one to three random byte ranges of `content`."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(content))
        end = start + rng.choice([0, 1, 1, 4, 40, len(content)])
        source_offset = rng.randint(0, len(content))
        replacements = [
            b"",
            rng.randbytes(len(content[start:end])),
            rng.choice(FRAGMENTS).encode(),
            content[source_offset : source_offset + 30],
        ]
        content[start:end] = rng.choice(replacements)
    return bytes(content)


def corrupt_value(rng, document):
    """Return a copy of the parsed JSON `document` with one value deleted or replaced."""
    root = [copy.deepcopy(document)]
    container, key = rng.choice(list(_iter_value_locations(root)))
    if container is not root and rng.random() < 0.2:
        del container[key]
    else:
        container[key] = copy.deepcopy(rng.choice(VALUES))
    return root[0]


def _iter_value_locations(container):
    for key in container if isinstance(container, dict) else range(min(2, len(container))):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _iter_value_locations(container[key])


def corrupt_json(rng, content):
    """Corrupt one value of the JSON `content` or, in 15% of cases, its raw bytes."""
    if rng.random() < 0.15:
        return corrupt_bytes(rng, content)
    return json.dumps(corrupt_value(rng, json.loads(content))).encode()


def corrupt_json_lines(rng, content):
    """Corrupt one line of the JSON Lines `content`, and sometimes delete or duplicate it."""
    lines = content.splitlines()
    line_index = rng.randrange(len(lines))
    lines[line_index : line_index + 1] = [corrupt_json(rng, lines[line_index])] * rng.choice(
        [0, 1, 1, 1, 2]
    )
    return b"\n".join(lines)


def corrupt_toml(rng, document):
    """Serialize `document` as TOML with one value or, in 15% of cases, raw bytes corrupted."""
    if rng.random() < 0.15:
        return corrupt_bytes(rng, _serialize_toml(document))
    corrupted = corrupt_value(rng, document)
    return _serialize_toml(corrupted if isinstance(corrupted, dict) else {})


def _serialize_toml(document):
    def serialize_pairs(table):
        return (
            f"{json.dumps(key)} = {serialize_value(value)}"
            for key, value in table.items()
            if value is not None
        )

    def serialize_value(value):
        if isinstance(value, dict):
            return f"{{{', '.join(serialize_pairs(value))}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(serialize_value, value))}]"
        return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    return "\n".join(serialize_pairs(document)).encode(errors="backslashreplace")


class FuzzRecorder:
    """Counts successes and `HintmixError`s, and records one example of every other exception."""

    def __init__(self):
        self.success_count = self.rejection_count = 0
        self.crashes = {}

    @contextmanager
    def record_case(self, case):
        """Record the outcome of the `with` block. `case` identifies the input if it crashes."""
        try:
            yield
            self.success_count += 1
        except HintmixError:
            self.rejection_count += 1
        except Exception as error:
            if getattr(error, "errno", None) == errno.ENAMETOOLONG:
                return  # The CLI prints the operating system's message, which is clear.
            traceback = error.__traceback__
            while (
                traceback.tb_next
                and "site-packages" not in traceback.tb_next.tb_frame.f_code.co_filename
            ):
                traceback = traceback.tb_next
            filename = traceback.tb_frame.f_code.co_filename
            location = f"{filename}:{traceback.tb_lineno} {type(error).__name__}"
            self.crashes.setdefault(location, f"{error!s:.160} <- {case!r:.160}")

    def assert_no_crashes(self):
        """Assert that no case crashed, and that both successes and rejections occurred."""
        assert not self.crashes, "\n".join(map(": ".join, self.crashes.items()))
        assert self.success_count, "Every case was rejected: the corruption is too strong."
        assert self.rejection_count, "No case was rejected: the corruption is too weak."
