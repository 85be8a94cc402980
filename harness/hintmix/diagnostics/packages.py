"""Reads the metadata of installed distributions, without importing them."""

from importlib import metadata

from packaging.version import InvalidVersion, Version


def get_version(distribution: str) -> Version | None:
    """Return the version of `distribution`, or None if it is missing or has an invalid one."""
    try:
        return Version(metadata.version(distribution))
    except (metadata.PackageNotFoundError, InvalidVersion):
        return None


def find_installed_distribution(*distributions: str) -> tuple[str, Version] | None:
    """Return the name and version of the first of `distributions` that is installed."""
    for name in distributions:
        if version := get_version(name):
            return name, version
    return None


def find_unsatisfied_requirement(distribution: str, dependency: str) -> str | None:
    """Return `distribution`'s requirement on `dependency` if the installed version violates it."""
    # Importing this at module level would slow down every command.
    from packaging.requirements import Requirement

    installed_version = get_version(dependency)
    if installed_version is None:
        return None
    for requirement in map(Requirement, metadata.requires(distribution) or ()):
        is_active = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        is_satisfied = requirement.specifier.contains(installed_version, prereleases=True)
        if requirement.name == dependency and is_active and not is_satisfied:
            return f"{dependency}{requirement.specifier}"
    return None
