"""Pure array functions for your own `jit`, `vmap` and `grad`. They follow their inputs' dtype and never raise."""

from dynairl.kernels.bellman import Dynamics, log_policy, reward_from_value, soft_bellman
from dynairl.kernels.gaussian import Gaussian, gaussian_filter, gaussian_smoother
from dynairl.kernels.hmm import StatePosterior, expected_counts, forward_backward, symbol_log_likelihoods
from dynairl.kernels.hmm_log import sample_states, viterbi
from dynairl.kernels.hmm_step import Chain, Counts, Symbols
from dynairl.kernels.kalman import LinearSystem, Observations, kalman_smoother
from dynairl.kernels.particle import particle_filter, particle_smoother
from dynairl.kernels.poisson import poisson_regression
from dynairl.kernels.state_space import System, forward_values
from dynairl.kernels.wiener import wiener_log_density

__all__ = [
    "Chain",
    "Counts",
    "Dynamics",
    "Gaussian",
    "LinearSystem",
    "Observations",
    "StatePosterior",
    "Symbols",
    "System",
    "expected_counts",
    "forward_backward",
    "forward_values",
    "gaussian_filter",
    "gaussian_smoother",
    "kalman_smoother",
    "log_policy",
    "particle_filter",
    "particle_smoother",
    "poisson_regression",
    "reward_from_value",
    "sample_states",
    "soft_bellman",
    "symbol_log_likelihoods",
    "viterbi",
    "wiener_log_density",
]
