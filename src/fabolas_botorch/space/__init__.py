"""The search space. A configuration has four forms:

config     the user's dict of plain values, without the inactive parameters
numbers    one number for each parameter: a choice is its position, and an inactive parameter NaN
unit       those numbers scaled to [0, 1], which is the form that the search works with
features   what the models see: the unit form with its categories one-hot, and without NaN
"""

from fabolas_botorch.space._reading import read_config, unit_config
from fabolas_botorch.space._space import Config, Space, SpaceLike
