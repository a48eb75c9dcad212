"""Benchmarks in which every trial is really trained."""
