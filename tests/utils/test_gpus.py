"""Queries of the NVIDIA driver, with libcuda mocked."""

from types import SimpleNamespace

from hintmix.utils import gpus


def test_get_driver_cuda_version_decodes_major_and_minor(monkeypatch):
    def write_version(reference):
        reference._obj.value = 12_080
        return 0

    monkeypatch.setattr("ctypes.CDLL", lambda _: SimpleNamespace(cuDriverGetVersion=write_version))
    assert gpus.get_driver_cuda_version() == (12, 8)
