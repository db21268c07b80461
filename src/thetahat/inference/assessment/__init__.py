"""Tests of fit, likelihood-ratio tests and rankings."""
