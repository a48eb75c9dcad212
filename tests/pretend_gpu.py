"""A stand-in for a CUDA device on a machine without one.

All numbers are computed on the CPU. Tensors that were asked for on "cuda" say that they are there,
and mixing them with others raises an error as it does on CUDA. The calls on them and the waits for
the device are counted, but not those inside a backward pass.
"""

import contextlib
import traceback
from collections import Counter
from types import SimpleNamespace
from unittest.mock import patch

import torch
from linear_operator import LinearOperator
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

# No real card has this index. Our code and BoTorch's cache tensors by their device, and on a
# machine with a GPU, a real tensor must not be served in place of a pretend one, or the reverse.
GPU, HOST = torch.device("cuda", 127), torch.device("cpu")
MOST_EIGH_MATRICES = 32_000  # cuSOLVER is reported to fail on larger batches.
# These need a result, or a result's shape, on the host before they can return.
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
READS |= {"nonzero", "unique", "masked_select", "quantile", "nanquantile"}
READS |= {"linalg_cholesky", "linalg_eigh", "linalg_solve"}
# The result of these stays where their first argument is, wherever the others are.
KEEP_PLACE = {"copy_", "expand_as", "view_as", "reshape_as", "__set__", "__deepcopy__"}
# These only describe a tensor, so they are not counted as calls.
DESCRIPTIONS = {"size", "dim", "ndimension", "numel", "__len__", "is_floating_point", "__hash__"}
UNCHECKED = {"grad", "backward", "broadcast_tensors", "_has_compatible_shallow_copy_type"}


def tensors_in(value):
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def is_on_gpu(place):
    """`place` is a tensor, a device or its name. Views share a storage, so that holds the mark."""
    if isinstance(place, Tensor):
        return hasattr(storage_of(place), "is_on_pretend_gpu")
    return isinstance(place, str | torch.device) and str(place).startswith("cuda")


def put_on_gpu(value):
    for tensor in tensors_in(value):
        storage_of(tensor).is_on_pretend_gpu = True
    return value


class PlacedGenerator(torch.Generator):
    def __new__(cls, device=HOST):
        return super().__new__(cls)

    def __init__(self, device=HOST):
        self.place = device


class PretendGPU(TorchFunctionMode):
    """It counts the `calls` on the device, and in `waits_at`, the waits at each line of ours."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits_at = 0, Counter()

    @property
    def waits(self):
        return self.waits_at.total()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        for kind in types:
            if issubclass(kind, LinearOperator):
                with self:  # Torch leaves a mode during a call, but an operator makes more calls.
                    return kind.__torch_function__(function, types, args, kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, function, args, kwargs)
        if kwargs.get("device") is not None or name.startswith("new_"):
            return self._create(name, function, args, kwargs)
        inputs = tensors_in((args, kwargs))
        if not any(map(is_on_gpu, inputs)):
            self._check_generator(kwargs, on_gpu=False)
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot be read as a NumPy array.")
        if name in ("__getitem__", "__setitem__"):
            self._check_index(*args)
        elif name not in KEEP_PLACE | UNCHECKED and any(map(_is_host_array, inputs)):
            raise RuntimeError(f"{name} got tensors on both the GPU and the host.")
        if name == "linalg_eigh" and inputs[0].shape[:-2].numel() > MOST_EIGH_MATRICES:
            raise RuntimeError("cuSOLVER takes no batch of so many matrices.")
        self._count(name not in DESCRIPTIONS, waits=name in READS)
        result = function(*args, **kwargs)
        stays = name == "broadcast_tensors" or name in KEEP_PLACE | {"__getitem__"}
        return result if stays and not is_on_gpu(inputs[0]) else put_on_gpu(result)

    def _count(self, calls, waits):
        self.calls += calls
        if waits:
            self.waits_at[_our_line()] += 1

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if not is_on_gpu(tensor):
            return getter(tensor)
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return answers[name] if name in answers else put_on_gpu(getter(tensor))

    def _move(self, name, function, args, kwargs):
        source, *options = [*args, *kwargs.values()]
        named = [o for o in options if isinstance(o, Tensor | str | torch.device)]
        to_gpu = is_on_gpu(name if name in ("cpu", "cuda") else named[0] if named else source)
        if name in ("to", "type_as"):
            args, kwargs = tree_map(_on_host, (args, kwargs))
        result = function(*args, **kwargs) if name in ("to", "type_as") else source
        return self._placed(result, to_gpu, copied=to_gpu != is_on_gpu(source))

    def _create(self, name, function, args, kwargs):
        to_gpu = is_on_gpu(kwargs.get("device") or args[0])
        self._check_generator(kwargs, to_gpu)
        takes_data = name in ("tensor", "as_tensor", "new_tensor")
        copied = takes_data and to_gpu != is_on_gpu(args[name == "new_tensor"])
        return self._placed(function(*args, **kwargs | {"device": HOST}), to_gpu, copied)

    def _placed(self, result, on_gpu, copied):
        self._count(on_gpu or copied, waits=copied)
        result = result.clone() if copied else result
        return put_on_gpu(result) if on_gpu else result

    def _check_index(self, tensor, index, *value):
        parts = index if isinstance(index, tuple) else (index,)
        if not is_on_gpu(tensor) and any(is_on_gpu(t) and t.ndim for t in tensors_in(parts)):
            raise RuntimeError("A tensor on the host cannot be indexed by one on the GPU.")
        # Masks decide the result's shape, scalars are read, and host indices are copied over.
        waits = any(isinstance(part, list) for part in parts) or any(
            t.dtype == torch.bool or not t.ndim or not is_on_gpu(t) for t in tensors_in(parts)
        )
        self._count(0, waits)

    def _check_generator(self, kwargs, on_gpu):
        generator = kwargs.get("generator")
        if generator is not None and is_on_gpu(getattr(generator, "place", HOST)) != on_gpu:
            raise RuntimeError("The generator is on another device than its result.")


def _our_line():
    """Return the package's innermost line that is running, or for a check, the check's caller."""
    for frame, line in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("fabolas_botorch.") and module != "fabolas_botorch._checks":
            return f"{module.removeprefix('fabolas_botorch.')}:{line}"
    return "outside the package"


def _is_host_array(tensor):
    """CUDA lets a host tensor take part only if it is a scalar, or empty."""
    return tensor.ndim and tensor.numel() and not is_on_gpu(tensor)


def _on_host(value):
    return HOST if not isinstance(value, Tensor) and is_on_gpu(value) else value


@contextlib.contextmanager
def pretend_gpu():
    """Inside, "cuda" works. It yields the `PretendGPU`, which counts the calls and the waits."""
    parse_to, fork_rng = torch._C._nn._parse_to, torch.random.fork_rng

    def parse_module_to(*args, **kwargs):
        device, *others = parse_to(*args, **kwargs)
        return GPU if args and is_on_gpu(args[0]) else device, *others

    replacements = {
        "torch.Generator": PlacedGenerator,
        "torch._C._nn._parse_to": parse_module_to,
        "torch.random.fork_rng": lambda *_, **__: fork_rng([]),
        "torch.cuda._lazy_init": lambda: None,
        "torch.cuda.current_device": lambda: GPU.index,
        "torch.cuda.default_generators": {GPU.index: torch.default_generator},
        "torch.cuda.get_device_properties": lambda _: SimpleNamespace(total_memory=2**33),
        # A compiled kernel needs a real GPU. `test_fused.py` runs it under Triton's interpreter.
        "fabolas_botorch.acquisition._weights.Winners.has_triton": False,
    }
    with contextlib.ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        yield stack.enter_context(PretendGPU())
