"""Timing on any device."""

import time
from statistics import median

import torch


def seconds(function, device):
    """On a CPU, processor time: with one thread, it does not count waiting for other programs."""
    on_gpu = torch.device(device).type == "cuda"
    clock = time.perf_counter if on_gpu else time.process_time
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    wait()
    start = clock()
    function()
    wait()
    return clock() - start


def timings(function, device, repeats):
    """After one call that is not timed."""
    function()
    return [seconds(function, device) for _ in range(repeats)]


def medians_in_turn(functions, device, repeats):
    """Return each function's median seconds, without its first call.

    The functions take turns, so that a slow minute of the machine affects them alike.
    """
    turns = [[seconds(function, device) for function in functions] for _ in range(repeats + 1)]
    return [median(each) for each in zip(*turns[1:], strict=True)]
