"""Predictions, forecasts and simulated data from a fitted model."""
