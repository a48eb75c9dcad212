"""Benchmarks whose trials are looked up in tables of real training runs."""
