"""Our tuner and the others. Each is a function of a `Clock` and a seed."""
