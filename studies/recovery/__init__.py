"""Does the default fit reach the highest likelihood, on models from many fields as people write them?

    python studies/recovery [--set models|held_out|all] [--seeds 0:4] [--only NAME ...] [--workers N]

Each model simulates its own data from random parameters. The default fit, which gets no start, must be as high as the
likelihood at the truth, and as any point that thetahat or SciPy reaches from there.
"""
