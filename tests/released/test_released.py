"""What worked with a release keeps working. The stores are in records/test_store.py."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.released import program_51e0a08, program_708efd6, program_d56909d

PROGRAMS = {"51e0a08": program_51e0a08, "708efd6": program_708efd6, "d56909d": program_d56909d}
SAVED = {name: torch.load(Path(__file__).parent / "fixtures" / f"{name}.pt") for name in PROGRAMS}
MODELS = [(release, name) for release, program in PROGRAMS.items() for name in program.MODELS]


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_a_state_dict_gives_the_posterior_that_it_gave(release, name):
    program = PROGRAMS[release]
    for state, expected in SAVED[release]["models"][name]:
        model = program.MODELS[name]()
        model.load_state_dict(state)
        assert_close(program.moments(model), expected)


@pytest.mark.parametrize("release", PROGRAMS)
def test_a_program_gets_the_names_and_shapes_that_it_got(release):
    assert PROGRAMS[release].loop() == SAVED[release]["loop"]
