"""What worked with a release keeps working. The stores are in tuning/test_store.py."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.released import program

SAVED = torch.load(Path(__file__).parent / "fixtures" / "51e0a08.pt")


@pytest.mark.parametrize("name", program.MODELS)
def test_a_state_dict_gives_the_posterior_that_it_gave(name):
    for state, expected in SAVED["models"][name]:
        model = program.MODELS[name]()
        model.load_state_dict(state)
        assert_close(program.moments(model), expected)


def test_a_program_gets_the_names_and_shapes_that_it_got():
    assert program.loop() == SAVED["loop"]
