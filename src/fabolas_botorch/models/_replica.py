"""Evaluating any GPyTorch modules at H values of their parameters, without touching the model."""

import contextlib
from collections.abc import Callable, Sequence
from copy import deepcopy

import gpytorch
import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from fabolas_botorch.models._members import Slot, set_parameters

# A reading is a function of a replica and a batch shape, whose result starts with that shape.
Reading = Callable[..., Tensor]
# A way evaluates a reading for all members: as one batch, or for one after another.
Way = Callable[["Replica", Reading, Sequence[Tensor], tuple], Tensor]


class Replica(gpytorch.Module):
    """A private copy of some modules, in double precision, that takes any values for some slots.

    Attributes:
        parts: The copies of the modules.
        slots: The slots in those copies, which start with the values of the first member.
    """

    def __init__(self, modules: Sequence[Module], slots: Sequence[Slot], runs: torch.Size) -> None:
        super().__init__()
        self.parts, self.slots = deepcopy((ModuleList(modules), list(slots)))
        self.runs, self.members, self.ways = runs, torch.Size(), dict[object, Way]()
        self.double()
        set_parameters(self, {slot: slot.values()[0] for slot in self.slots}, runs)
        # Torch's own tying would swap a shared module's parameter twice, and never restore it.
        index = {id(slot.parameter): i for i, slot in enumerate(self.slots)}
        self.places = {
            place: index[id(parameter)]
            for prefix, module in self.named_modules()
            for place, parameter in module.named_parameters(prefix, recurse=False)
            if id(parameter) in index
        }

    def read(self, reading: Reading, blocks: Sequence[Tensor], *arguments: object) -> Tensor:
        """Return `reading(self, batch_shape, *arguments)` for each of H members, in dimension 0.

        `blocks` has `H x size` values for each slot, and the result is differentiable in them. The
        members are one batch if the modules broadcast over it, and otherwise they take turns.
        """
        if not blocks:
            return reading(self, self.runs, *arguments)[None]
        members = len(blocks[0])
        # With as many points as members, a batch can be right by chance. It is then checked apart.
        key = (
            reading,
            members,
            *(isinstance(a, Tensor) and a.shape[-2] == members for a in arguments),
        )
        if key not in self.ways:
            self.ways[key] = self._quickest_way(reading, blocks, arguments)
        return self.ways[key](self, reading, blocks, arguments)

    def forward(self, reading: Reading, *arguments: object) -> Tensor:
        return reading(self, self.members + self.runs, *arguments)

    @torch.no_grad()
    def _quickest_way(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> Way:
        """A batch must give its first and its last member what they get alone."""
        if len(blocks[0]) == 1:
            return Replica._in_turn
        ends = slice(None, None, len(blocks[0]) - 1)
        alone = self._in_turn(reading, [block[ends] for block in blocks], arguments)
        for way in Replica._as_batch, Replica._as_batch_of_matrices:
            # A module that cannot take a batch fails with one of these errors.
            with contextlib.suppress(RuntimeError, ValueError, IndexError, TypeError):
                together = way(self, reading, blocks, arguments)
                fits = together.shape == (len(blocks[0]), *alone.shape[1:])
                if fits and together[ends].allclose(alone, equal_nan=True):
                    return way
        return Replica._in_turn

    def _as_batch(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> Tensor:
        """Each parameter gets a leading dimension, as GPyTorch's own modules expect."""
        values = [slot.shaped(b.flatten(1)) for slot, b in zip(self.slots, blocks, strict=True)]
        return self._call(reading, values, blocks[0].shape[:1], arguments)

    def _as_batch_of_matrices(
        self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple
    ) -> Tensor:
        """Numbers and vectors become rows, as suits a module that was written for no batch."""
        own = (slot.shape[len(self.runs) :] for slot in self.slots)
        shapes = ((1,) * (2 - len(shape)) + shape for shape in own)
        values = [b.unflatten(-1, shape) for b, shape in zip(blocks, shapes, strict=True)]
        return self._call(reading, values, blocks[0].shape[:1], arguments)

    def _in_turn(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> Tensor:
        values = (b.reshape(len(b), *s.shape) for s, b in zip(self.slots, blocks, strict=True))
        members = zip(*values, strict=True)
        return torch.stack([self._call(reading, each, torch.Size(), arguments) for each in members])

    def _call(
        self, reading: Reading, values: Sequence[Tensor], members: torch.Size, arguments: tuple
    ) -> Tensor:
        """Take the reading while the slots hold these values, which have this shape in front."""
        if members != self.members:  # The modules must know their batch shape.
            flat = (
                value.detach().reshape(*members, value.numel() // members.numel())
                for value in values
            )
            set_parameters(self, dict(zip(self.slots, flat, strict=True)), self.runs)
            self.members = members
        placed = {place: values[i] for place, i in self.places.items()}
        return torch.func.functional_call(self, placed, (reading, *arguments), tie_weights=False)
