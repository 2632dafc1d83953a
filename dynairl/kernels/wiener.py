"""The first-passage density and survival function of a Wiener process between two boundaries."""

import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, ArrayLike, Float

# In units of the squared boundary. Either series below is good to about 1e-12 on its own side of it.
_CROSSOVER = 0.3
_SURVIVAL_CROSSOVER = 0.08
_SURVIVAL_MODE_COUNT = 7


def _short_time(time: Array, start: Array) -> Array:
    """The method of images, with the nearest one factored out."""
    images = start + sum((start + 2 * k) * jnp.exp(-2 * k * (start + k) / time) for k in (-2, -1, 1, 2))
    return images / jnp.sqrt(2 * jnp.pi * time**3)


def _long_time(time: Array, start: Array) -> Array:
    """The Fourier series, with the slowest mode factored out and the sines of multiple angles written out."""
    fade, cosine = jnp.exp(-(jnp.pi**2) * time / 2), 2 * jnp.cos(jnp.pi * start)
    modes = 1 + 2 * fade**3 * cosine + 3 * fade**8 * (cosine**2 - 1) + 4 * fade**15 * cosine * (cosine**2 - 2)
    return jnp.pi * jnp.sin(jnp.pi * start) * modes


def wiener_log_density(
    time: ArrayLike, upper: ArrayLike, drift: ArrayLike, boundary: ArrayLike, start: ArrayLike
) -> Float[Array, "..."]:
    """The log-density of first reaching the upper boundary, or else the lower, after `time`.

    The diffusion coefficient is 1, `boundary` is the full separation, and `start` is a fraction of it. The
    arguments broadcast; a time that is not positive gives −∞.
    """
    time, boundary = jnp.asarray(time), jnp.asarray(boundary)
    drift, start = jnp.where(upper, jnp.negative(drift), drift), jnp.where(upper, jnp.subtract(1, start), start)
    scaled = jnp.where(time > 0, time, 1) / boundary**2
    is_short = scaled < _CROSSOVER
    series = jnp.where(is_short, _short_time(jnp.minimum(scaled, 1), start), _long_time(scaled, start))
    factored = jnp.where(is_short, start**2 / (2 * scaled), jnp.pi**2 * scaled / 2)
    without_drift = jnp.log(series / boundary**2) - factored
    return jnp.where(time > 0, without_drift - drift * (boundary * start + drift * time / 2), -jnp.inf)


def upper_probability(drift: ArrayLike, boundary: ArrayLike, start: ArrayLike) -> Float[Array, "..."]:
    """The probability of ending at the upper boundary."""
    pull = jnp.maximum(2 * jnp.abs(drift) * boundary, 1e-12)
    forward = jnp.greater_equal(drift, 0)
    favoured = jnp.expm1(-pull * jnp.where(forward, start, jnp.subtract(1, start))) / jnp.expm1(-pull)
    return jnp.where(forward, favoured, 1 - favoured)


def _log_normal_mass(low: Array, high: Array) -> Array:
    """The log of a standard normal's mass between two points, which stays accurate far into either tail."""
    is_right_tail = low + high > 0
    near = log_ndtr(jnp.where(is_right_tail, -low, high))
    far = log_ndtr(jnp.where(is_right_tail, -high, low))
    return near + jnp.log1p(-jnp.exp(jnp.minimum(far - near, -1e-12)))


def wiener_log_survival(
    time: ArrayLike, drift: ArrayLike, boundary: ArrayLike, start: ArrayLike
) -> Float[Array, "..."]:
    """The log-probability of reaching neither boundary within `time`; 0 if that is not positive.

    The arguments are those of `wiener_log_density`. Short times use the method of images, and long ones the Fourier
    series of the density, each integrated in closed form.
    """
    time = jnp.asarray(time)
    scaled_time = jnp.where(time > 0, time, 1) / jnp.square(boundary)
    # By symmetry the drift can be taken toward the lower boundary, which keeps the exponentials in range.
    start = jnp.where(jnp.greater(drift, 0), jnp.subtract(1, start), start)
    velocity = jnp.where(jnp.greater(drift, 0), jnp.negative(drift), drift) * boundary

    short_time = jnp.minimum(scaled_time, _SURVIVAL_CROSSOVER)

    def compute_log_image(position: Array) -> Array:
        centre = position + velocity * short_time
        mass = _log_normal_mass(-centre / jnp.sqrt(short_time), (1 - centre) / jnp.sqrt(short_time))
        return velocity * (position - start) + mass

    direct_term = compute_log_image(start)
    images = [(-1, -start), (-1, 2 - start), (1, start - 2), (1, start + 2)]
    image_sum = 1 + sum(sign * jnp.exp(compute_log_image(position) - direct_term) for sign, position in images)
    short_result = direct_term + jnp.log(jnp.maximum(image_sum, 1e-12))

    long_time = jnp.maximum(scaled_time, _SURVIVAL_CROSSOVER)
    mode_sum = sum(
        (2 * jnp.pi * k * jnp.sin(k * jnp.pi * start) * (1 - (-1) ** k * jnp.exp(velocity)))
        * jnp.exp(-(k**2 - 1) * jnp.pi**2 * long_time / 2)
        / (velocity**2 + (k * jnp.pi) ** 2)
        for k in range(1, _SURVIVAL_MODE_COUNT + 1)
    )
    long_result = jnp.log(mode_sum) - velocity * start - (velocity**2 + jnp.pi**2) * long_time / 2
    return jnp.where(time > 0, jnp.where(scaled_time < _SURVIVAL_CROSSOVER, short_result, long_result), 0)
