"""Wilkinson formulas, lowered to ordinary statements and design matrices."""
