"""The precision matrix of latent Gaussians: a band of small blocks, then a dense remainder.

Group effects make a band with no depth, and hidden states one as deep as their lags. A Gaussian whose variance Q may
vanish, or is dense, enters as a saddle point [[W, Dᵀ], [D, -Q]] with a multiplier for each element, so that Q is never
inverted. Eliminating such a band is the Kalman smoother.
"""
