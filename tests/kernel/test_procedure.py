import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from thetahat.kernel.compiled.procedure import Procedure


def test_threads_that_meet_a_procedure_together_share_one_copy_of_its_code():
    printed = []

    @Procedure
    def double(x):
        printed.append(x)
        time.sleep(0.05)
        x[0] = 2 * x[0]

    arrays = np.ones((3, 1, 1))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(double, arrays))
    assert len(printed) == 1
    assert (arrays == 2).all()
