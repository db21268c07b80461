"""How often is the default sampler silently wrong?

    python studies/calibration [--set development|held_out|small|all] [--seeds 0:4] [--only NAME ...] [--workers N]

Each kind of posterior simulates its own data, and computes the marginals of a few parameters without thetahat. A run is
silently wrong if it returns, yet a mean or a 2.5% or 97.5% quantile is off by more than 4 Monte Carlo errors and 0.1
sd. Exact draws, put to the same test, give the floor. `--simulations 400` adds simulation-based calibration.
"""
