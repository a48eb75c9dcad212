"""Benchmarks whose target is never trained, with trials that are looked up or made up."""
