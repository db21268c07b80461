"""Find the optimum of a target and classify it: regular, at a limit, non-smooth, or absent."""
