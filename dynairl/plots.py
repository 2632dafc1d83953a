"""Single plots for your own figures. Each takes a result and a matplotlib Axes: `reward_map(fit.unit("B1"), ax)`."""

from dynairl.report.check_plots import filters
from dynairl.report.choice_figures import block_switches, choices, history_kernels, run_lengths, values
from dynairl.report.cohort_plots import cohort_figure, cohort_occupancy, cohort_preference
from dynairl.report.diffusion_figures import response_densities
from dynairl.report.glm_figures import spikes_and_rate
from dynairl.report.irl_plots import occupancy, path, reward_map, reward_uncertainty, state_probabilities, transitions
from dynairl.report.lds_figures import eigenvalues, hidden_states, singular_values
from dynairl.report.lick_figures import after_cues, licks_and_values, rescaling, stopping_hazard
from dynairl.report.study_pages import confusion, recovered
from dynairl.report.style import styled

__all__ = [
    "after_cues",
    "block_switches",
    "choices",
    "cohort_figure",
    "cohort_occupancy",
    "cohort_preference",
    "confusion",
    "eigenvalues",
    "filters",
    "hidden_states",
    "history_kernels",
    "licks_and_values",
    "occupancy",
    "path",
    "recovered",
    "rescaling",
    "response_densities",
    "reward_map",
    "reward_uncertainty",
    "run_lengths",
    "singular_values",
    "spikes_and_rate",
    "state_probabilities",
    "stopping_hazard",
    "styled",
    "transitions",
    "values",
]
