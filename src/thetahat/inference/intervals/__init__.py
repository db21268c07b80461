"""Standard errors and intervals of any function of the parameters: Wald, profile, bootstrap and credible."""
