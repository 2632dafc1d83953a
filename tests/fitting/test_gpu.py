"""Every model on a real GPU, where there is one."""

import numpy as np
import pytest

from dynairl.fitting import hardware
from tests.cases import MODELS, fit, table

pytestmark = pytest.mark.skipif(not hardware.gpus("auto"), reason="JAX finds no GPU")


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_reaches_the_cpus_optimum(name):
    found = [fit(name, table(name), test=0.25, device=device).summary for device in ("gpu", "cpu")]
    for column in "log_posterior", "test_log_likelihood":
        np.testing.assert_allclose(found[0][column], found[1][column], atol=0.01)
