"""Draw runs that combine the features at random, and count those whose answer breaks a promise.

docs/answer.md states the promises. `jobs` makes up the training jobs, `runs` tunes them through
each front end, and `checks` compares each answer with the truth. A new feature joins all three.
"""
