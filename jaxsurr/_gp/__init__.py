"""Gaussian processes: kernels, noise, likelihood, conditioning. It knows no level or structure."""
