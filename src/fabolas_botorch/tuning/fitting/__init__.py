"""From the trials to the fitted models, and from those to the incumbent."""
