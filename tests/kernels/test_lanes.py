import jax
import jax.numpy as jnp
import numpy as np

from dynairl.kernels.lanes import scan_steps


def test_a_loop_over_constants_compiles_inside_a_callers_scan():
    inputs, length = np.linspace(0, 1, 50, dtype=np.float32), np.int32(40)

    def outer(start, _):
        return scan_steps(lambda so_far, term: (0.5 * so_far + term, so_far), start, inputs, length)[0], None

    expected = 0.0
    for term in np.tile(inputs[:length], 3):
        expected = 0.5 * expected + term
    found = jax.jit(lambda start: jax.lax.scan(outer, start, length=3)[0])(jnp.float32(0))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
