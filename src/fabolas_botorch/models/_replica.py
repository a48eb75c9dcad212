"""Evaluating any GPyTorch modules at H values of their parameters, without touching the model."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import gpytorch
import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from fabolas_botorch.models._members import Slot, set_parameters

# It reads a replica's modules, and returns a tensor that starts with the batch shape it is given.
Reading = Callable[..., Tensor]


class Replica(gpytorch.Module):
    """A private copy of some modules, in double precision, that takes any values for some slots.

    Attributes:
        parts: The copies of the modules.
        slots: The slots in those copies, which start with the values of the first member.
    """

    def __init__(self, modules: Sequence[Module], slots: Sequence[Slot], runs: torch.Size) -> None:
        super().__init__()
        self.parts, self.slots = deepcopy((ModuleList(modules), list(slots)))
        self.runs, self.members, self.broadcasts = runs, torch.Size(), dict[object, bool]()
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
        if (key := (reading, len(blocks[0]))) not in self.broadcasts:
            self.broadcasts[key] = len(blocks[0]) > 1 and self._agree(reading, blocks, arguments)
        evaluate = self._together if self.broadcasts[key] else self._in_turn
        return evaluate(reading, blocks, arguments)

    def forward(self, reading: Reading, *arguments: object) -> Tensor:
        return reading(self, self.members + self.runs, *arguments)

    @torch.no_grad()
    def _agree(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> bool:
        """Return whether the batch gives its first and last member what they get alone."""
        ends = slice(None, None, len(blocks[0]) - 1)
        alone = self._in_turn(reading, [block[ends] for block in blocks], arguments)
        try:
            together = self._together(reading, blocks, arguments)
        except (RuntimeError, ValueError, IndexError, TypeError):  # A module met an odd shape.
            return False
        fits = together.shape == (len(blocks[0]), *alone.shape[1:])
        return fits and together[ends].allclose(alone, equal_nan=True)

    def _together(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> Tensor:
        return self._call(reading, [block.flatten(1) for block in blocks], arguments)

    def _in_turn(self, reading: Reading, blocks: Sequence[Tensor], arguments: tuple) -> Tensor:
        members = zip(*(block.flatten(1) for block in blocks), strict=True)
        return torch.stack([self._call(reading, values, arguments) for values in members])

    def _call(self, reading: Reading, values: Sequence[Tensor], arguments: tuple) -> Tensor:
        """Take the reading while the slots hold these values, of shape `size` or `H x size`."""
        if values[0].shape[:-1] != self.members:  # The modules must know their batch shape.
            self.members = values[0].shape[:-1]
            detached = (value.detach() for value in values)
            set_parameters(self, dict(zip(self.slots, detached, strict=True)), self.runs)
        shaped = {place: self.slots[i].shaped(values[i]) for place, i in self.places.items()}
        return torch.func.functional_call(self, shaped, (reading, *arguments), tie_weights=False)
