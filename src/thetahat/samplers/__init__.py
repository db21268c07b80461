"""One sampler a file. Each takes a `Posterior` and a `Plan`, and returns `Chains`."""
