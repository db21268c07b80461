"""Quantiles, probabilities, means and expressions of a fitted model, at given covariates."""
