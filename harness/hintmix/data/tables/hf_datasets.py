"""Open Hugging Face datasets from a local directory or from the Hub."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from hintmix.errors import UsageError, format_error
from hintmix.utils.hashing import hash_json
from hintmix.utils.network import cap_hub_timeouts
from hintmix.utils.resources import get_cache_directory
from hintmix.utils.storage import make_temporary_path

HUB_PREFIX = "hf:"


def is_saved_dataset(path: Path) -> bool:
    """Return whether `path` is a directory written by `save_to_disk`."""
    return (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()


def open_dataset(name: str) -> Any:
    """Open `name`, which is a directory written by `save_to_disk` or `hf:OWNER/NAME[:CONFIG]`."""
    import datasets

    try:
        if not name.startswith(HUB_PREFIX):
            return datasets.load_from_disk(name)
        # `load_dataset` contacts the Hub even for a cached dataset, so cache a separate copy.
        dataset_directory = get_cache_directory() / "datasets" / hash_json(name)[:16]
        if not dataset_directory.is_dir():
            repo, _, config = name.removeprefix(HUB_PREFIX).partition(":")
            cap_hub_timeouts()
            temporary_directory = make_temporary_path(dataset_directory)
            try:
                datasets.load_dataset(repo, config or None).save_to_disk(str(temporary_directory))
                with suppress(OSError):  # A concurrent process created the directory first.
                    temporary_directory.rename(dataset_directory)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)
        return datasets.load_from_disk(str(dataset_directory))
    except Exception as error:  # `datasets` propagates the exceptions of many other libraries.
        raise UsageError(f"Cannot load the dataset {name}: {format_error(error)}") from None
