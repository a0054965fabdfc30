"""Device selection, numerical precision and memory settings for training."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Literal

from periop.core.errors import PeriopError
from periop.core.parameters import DeviceName

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MALLOC_THRESHOLD_BYTES = 2**28


def resolve_device(device: DeviceName) -> Literal["cpu", "cuda"]:
    """Resolve `device`, using CUDA for "auto" if available. Raise if "cuda" is unavailable."""
    if device == "cpu":
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise PeriopError(
            f"device is cuda, but PyTorch {torch.__version__} finds no CUDA GPU. Install a CUDA "
            "build of PyTorch on a machine that has one, or set device to auto or cpu."
        )
    return "cpu"


def has_bfloat16(device: str) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulation is slower than float32."""
    import torch

    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def require_bfloat16(device: str) -> None:
    """Raise `PeriopError` unless `device` supports bfloat16 natively."""
    if not has_bfloat16(device):
        raise PeriopError(
            f"networks.precision is bfloat16, which this {'GPU' if device == 'cuda' else 'CPU'} "
            "does not support. Set networks.precision=float32."
        )


def use_deterministic_cudnn() -> AbstractContextManager[object]:
    """Return a context in which cuDNN is deterministic and does not use TF32.

    TF32 rounds the mantissa to ten bits, so LSTM outputs would differ from those of CPU scoring.
    """
    import torch

    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


@cache
def configure_malloc_thresholds() -> None:
    """Raise glibc's mmap and trim thresholds, so that freed tensors stay in the heap.

    Otherwise each training step page-faults on memory that the previous step released.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MALLOC_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MALLOC_THRESHOLD_BYTES)


@contextmanager
def translate_gpu_memory_errors(operation_name: str) -> Iterator[None]:
    """Convert a GPU out-of-memory error to a `PeriopError` that names `operation_name`.

    PyTorch and XGBoost raise different exception types, so the error is matched by its message.
    """
    try:
        yield
    except (RuntimeError, ValueError) as error:
        message = str(error).lower()
        if "out of memory" not in message and "cudaerrormemoryallocation" not in message:
            raise
        raise PeriopError(
            f"{operation_name} ran out of GPU memory. Lower networks.batch_size or "
            "text.max_tokens, free the GPU of other work, or set device to cpu. "
            "The finished stages are kept."
        ) from None
