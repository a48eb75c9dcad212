"""A step's matrices are small: on a machine that is busy training, more threads only wait."""

import contextlib
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Unlike `torch.set_num_threads`, this leaves an objective on another thread alone."""
    torch.get_num_threads()  # torch sizes a thread's pool at first use, which would undo the limit
    with _POOLS.limit(limits=1, user_api="openmp"):
        yield
