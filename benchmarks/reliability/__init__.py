"""Whether runs keep their promises and their results when things go wrong."""
