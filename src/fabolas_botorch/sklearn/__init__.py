"""FABOLAS as a scikit-learn search. Here, as in scikit-learn, a higher score is better."""

from fabolas_botorch.sklearn._search import FabolasSearchCV

__all__ = ["FabolasSearchCV"]
