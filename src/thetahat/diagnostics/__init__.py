"""R-hat, effective sample sizes and Monte Carlo errors, for many quantities at once.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), and the figures equal ArviZ's with
two exceptions: a single chain gets the R-hat of its two halves, and only draws that are all equal count as constant,
so that nothing depends on units. Draws have shape (..., chains, draws). Fewer than four a chain, or any NaN, give NaN.
"""

from thetahat.diagnostics.figures import Diagnosis, autocorrelation, diagnose

__all__ = ["Diagnosis", "autocorrelation", "diagnose"]
