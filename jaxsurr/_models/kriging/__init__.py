"""Kriging: a Gaussian process with a constant mean."""
