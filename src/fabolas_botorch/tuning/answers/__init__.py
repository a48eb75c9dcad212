"""What the fitted models say beyond one prediction: the regret, the importances and advice."""
