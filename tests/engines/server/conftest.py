import pytest

from hintmix import load_model


@pytest.fixture
def connect_model(server, tiny_model):
    """Return a function that connects to the fake server. Its keywords are `server.*` settings."""

    def connect(**settings):
        overrides = {f"server.{name}": value for name, value in settings.items()}
        return load_model(tiny_model, "server", settings=server.settings | overrides)

    return connect
