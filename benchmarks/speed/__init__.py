"""The time and the memory of the parts, on a smooth made-up problem."""
