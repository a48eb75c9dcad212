"""Limiting a step of the search to one thread.

Its matrices are small. On a machine that is busy training, more threads would only wait.
"""

import contextlib
import ctypes
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

from fabolas_botorch._private_api import torch_library_file

_pools = ThreadpoolController()
# MKL is linked into torch, where threadpoolctl does not find it. This function sets its limit for
# the calling thread, and returns the limit before. Builds without MKL do not have it.
_limit_mkl = getattr(ctypes.CDLL(torch_library_file), "MKL_Set_Num_Threads_Local", lambda _: 0)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limit the calling thread alone. `torch.set_num_threads` would also slow the user's trials."""
    torch.get_num_threads()  # Torch sizes a thread's pool at first use, which would undo the limit.
    before = _limit_mkl(1)
    try:
        with _pools.limit(limits=1, user_api="openmp"):
            yield
    finally:
        _limit_mkl(before)
