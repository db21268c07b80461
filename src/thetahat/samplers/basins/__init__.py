"""Posteriors whose modes optimisation cannot weigh: with group effects, many parameters, or very many modes.

Pilot chains find the basins. A mode that differs in a few parameters is reached by a jump, a mirror image by
reweighting, and any other gets a run of its own, weighed by its evidence.
"""
