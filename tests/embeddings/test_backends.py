"""Selection of cuML and CuPy, with the GPU and both libraries mocked."""

import pytest

import hintmix
from helpers.fakes import make_fake_model, make_word_task
from helpers.mock_gpus import mock_gpu_node


@pytest.fixture
def gpu_node(monkeypatch, tmp_path, mock_encoder):
    mock_encoder(lambda text: [float(text[4:])])
    with mock_gpu_node(monkeypatch, tmp_path) as node:
        node.set_devices(["0"])
        yield node


def get_mop_provenance(settings=None):
    model = make_fake_model(lambda _: " a.")
    result = hintmix.optimize(make_word_task(), model, "mop", framing="chat", settings=settings)
    return result.summary.provenance


def install_mock_cuml(module_directory, cluster_source):
    (module_directory / "cuml").mkdir()
    (module_directory / "cuml" / "__init__.py").touch()
    (module_directory / "cuml" / "cluster.py").write_text(cluster_source)


def test_provenance_records_selected_library(gpu_node):
    install_mock_cuml(gpu_node.module_directory, "from sklearn.cluster import KMeans")
    assert get_mop_provenance()["k_means"] == "cuml"
    provenance = get_mop_provenance({"embedding.kmeans": "sklearn"})
    assert (provenance["k_means"], provenance["nearest"]) == ("sklearn", "numpy")


def test_crashing_cuml_falls_back_to_sklearn_unless_requested(gpu_node, cli, caplog):
    install_mock_cuml(gpu_node.module_directory, "import os; os._exit(11)")
    (gpu_node.module_directory / "cupy.py").write_text("raise OSError('libcuda.so')")
    provenance = get_mop_provenance()
    assert (provenance["k_means"], provenance["nearest"]) == ("sklearn", "numpy")
    assert "cuML is installed, but cannot be used" in caplog.text
    result = cli("run", "starter", "--model", ".", "--set", "embedding.kmeans=cuml")
    assert result.exit_code == 2
    assert "status 11" in result.stderr
