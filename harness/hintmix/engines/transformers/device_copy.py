"""Copies between host and device. On CUDA, starting one does not block the host."""

from typing import Any

import torch
from numpy.typing import NDArray


def upload_array(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`. On a CPU the two share their memory."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(device)
    # A copy from pageable memory would wait for every queued kernel.
    return tensor.pin_memory().to(device, non_blocking=True)


class PendingDownload:
    """A copy of a tensor to the host, queued behind the kernels that compute it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.to("cpu", non_blocking=tensor.is_cuda)
        self._event = None
        if tensor.is_cuda:
            self._event = torch.cuda.current_stream(tensor.device).record_event()

    def wait_for_array(self) -> NDArray[Any]:
        """Block until the copy has arrived. Kernels that were queued after it keep running."""
        if self._event is not None:
            self._event.synchronize()
        return self._tensor.numpy()
