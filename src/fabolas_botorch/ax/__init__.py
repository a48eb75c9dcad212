"""FABOLAS in Ax. Needs the `ax` extra. Import it before loading a saved client that uses it."""

from fabolas_botorch.ax._strategy import generation_strategy

__all__ = ["generation_strategy"]
