"""Over random spaces, what we take to be valid is what ConfigSpace does."""

import itertools
import json

import ConfigSpace as CS
import numpy as np
import torch
from ConfigSpace.exceptions import ForbiddenValueError
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fabolas_botorch.space._description import describe, rebuild
from fabolas_botorch.space._space import Space

KINDS = (
    lambda name: CS.Integer(name, (1, 3)),
    lambda name: CS.Integer(name, (1, 3), log=True),
    lambda name: CS.Float(name, (1.0, 3.0)),
    lambda name: CS.OrdinalHyperparameter(name, [3, 1, 2]),
    lambda name: CS.Categorical(name, [2, 3, 1]),
)
COMPARISONS = "Equals", "LessThan", "LessThanEquals", "GreaterThan", "GreaterThanEquals"
VALUES = st.sampled_from([1, 2, 3])


@st.composite
def conditions(draw, child, parents):
    def one():
        parent = draw(st.sampled_from(parents))
        kinds = ["Equals", "NotEquals", "In", *["LessThan", "GreaterThan"] * parent.ORDERABLE]
        kind, value = draw(st.sampled_from(kinds)), draw(VALUES)
        return getattr(CS, f"{kind}Condition")(child, parent, [value, 2] if kind == "In" else value)

    first, second = one(), one()
    join = draw(st.sampled_from([None, CS.AndConjunction, CS.OrConjunction]))
    return first if join is None or first == second else join(first, second)


@st.composite
def clauses(draw, parameters):
    def one():
        left, right, *_ = draw(st.permutations(parameters))
        kind = draw(st.sampled_from(COMPARISONS if left.ORDERABLE else ["Equals", "In"]))
        if kind != "In" and draw(st.booleans()):
            return getattr(CS.forbidden, f"Forbidden{kind}Relation")(left, right)
        value = [draw(VALUES)] if kind == "In" else draw(VALUES)
        return getattr(CS.forbidden, f"Forbidden{kind}Clause")(left, value)

    join = draw(st.sampled_from([None, "And", "Or"]))
    return (
        one()
        if join is None
        else getattr(CS.forbidden, f"Forbidden{join}Conjunction")(one(), one())
    )


@st.composite
def spaces(draw):
    a, b, c = parameters = [draw(st.sampled_from(KINDS))(name) for name in "abc"]
    space = CS.ConfigurationSpace()
    rules = [draw(conditions(b, [a])), draw(conditions(c, [a, b]))]
    try:
        space.add(*parameters, *(rule for rule in rules if draw(st.booleans())))
        space.add(draw(clauses(parameters)))
    except ValueError:  # ConfigSpace refuses the default of some spaces
        assume(False)
    return space


def verdicts(space):
    """For each combination of 1, 2 and 3: the configuration, and whether it is allowed."""
    numbers = [
        [p.choices.index(v) if p.choices else v for v in (1, 2, 3)] for p in space.parameters
    ]
    blanked, allowed = space.constrain(np.array(list(itertools.product(*numbers)), float))
    return [(space.config(row), bool(ok)) for row, ok in zip(blanked, allowed, strict=True)]


@given(spaces())
@settings(max_examples=100)
def test_activity_and_validity_are_configspaces_also_for_a_space_read_from_a_store(source):
    space = Space(source, torch.device("cpu"))
    for config, allowed in verdicts(space):
        try:  # any other error would say that a parameter is wrongly active or inactive
            CS.Configuration(source, config).check_valid_configuration()
        except ForbiddenValueError:
            assert not allowed
        else:
            assert allowed
    stored = rebuild(json.loads(json.dumps(describe(space))))
    assert sorted(map(repr, verdicts(stored))) == sorted(map(repr, verdicts(space)))
