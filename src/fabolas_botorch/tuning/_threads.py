"""A step's matrices are small: on a machine that is busy training, more threads only wait."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()
# MKL has a limit of its own, and sits inside torch, where threadpoolctl does not find it. This
# sets it for the calling thread, and returns the limit before. Not every build has it.
_limit_mkl = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", lambda _: 0)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Unlike `torch.set_num_threads`, this leaves an objective on another thread alone."""
    torch.get_num_threads()  # torch sizes a thread's pool at first use, which would undo the limit
    before = _limit_mkl(1)
    try:
        with _POOLS.limit(limits=1, user_api="openmp"):
            yield
    finally:
        _limit_mkl(before)
