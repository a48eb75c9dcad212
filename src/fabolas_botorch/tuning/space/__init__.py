"""The search space. A configuration has four forms:

config    the user's dict of plain values, without the inactive parameters
numbers   one for each parameter: a choice is its position, and an inactive parameter NaN
row       those numbers, scaled to [0, 1]
point     what the models see: a row with its categories one-hot and no NaN, then the fraction
"""
