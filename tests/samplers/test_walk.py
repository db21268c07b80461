"""The independence sampler's accept-or-stay rule."""

import numpy as np
import pytest

from thetahat.diagnostics import diagnose
from thetahat.samplers.independence.chain import walk


def test_a_proposal_of_equal_weight_is_always_taken():
    kept, acceptance = walk(np.zeros(36), 1, 3, 4)
    assert kept.tolist() == [[3, 7, 11], [15, 19, 23], [27, 31, 35]]
    assert acceptance == 1


def test_a_point_outside_the_support_is_never_taken_and_always_left():
    kept, acceptance = walk(np.array([-np.inf, -np.inf, -900, -np.inf, 5, -np.inf, np.inf, 7]), 1, 2, 1)
    assert kept.tolist() == [[0, 0, 2, 2], [4, 4, 6, 6]]
    assert acceptance == 2 / 6


@pytest.mark.parametrize("thinning", [1, 3])
def test_two_states_are_held_in_proportion_to_their_weights(thinning):
    heavy = np.random.default_rng(0).random(240_000) < 0.5
    kept, acceptance = walk(np.log(4) * heavy, 7, 4, thinning)
    found = diagnose(heavy[kept].astype(float))
    assert found.mean == pytest.approx(0.8, abs=4 * found.mcse_mean)
    # Only a light proposal to a heavy state can be refused, three times in four.
    assert acceptance == pytest.approx(1 - 0.8 * 0.5 * 0.75, abs=0.005)
