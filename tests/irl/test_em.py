import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import dynairl as dr
from dynairl.fitting.protocol import State
from dynairl.kernels import reward_from_value
from tests.kernels.test_bellman import slippery
from tests.oracles import hmm, irl

GRID = dr.grid(3, 3)
STRONG = {"reward": 4 * np.eye(9)[[0, 8]], "transition": 0.95}


def simulated(model, steps=1500, **options):
    return dr.read_paths(dr.simulate(model, steps, **options), model.maze)


def test_one_update_matches_enumeration_when_actions_are_hidden(x64):
    dense = slippery()[0]
    maze = dr.maze_from_transitions(dense)
    table = dr.simulate(model := dr.SwitchingIRL(maze, states=2, habits=False), 7).drop(columns="action")
    model, state, batch = dr.start(model, dr.read_paths(table, maze))
    (updated, _), objective = dr.em_update(model, state, batch)
    initial, transition = (np.asarray(state.parameters[name]) for name in ("initial", "transition"))
    rewards = np.asarray(reward_from_value(state.parameters["value"], maze.dynamics, 0.8)).T
    location = table["location"].to_numpy(int)
    moves = [
        np.einsum("sa,sat->st", irl.soft_value_and_policy(dense, each, 0.8)[1], dense)[location[:-1], location[1:]]
        for each in rewards
    ]
    likelihood, first, pairs, _ = hmm.posterior(
        initial, transition, np.log(np.vstack([np.transpose(moves), [1, 1]])), np.arange(7) == 0
    )
    assert objective == pytest.approx(likelihood + irl.log_prior(dense, rewards, transition, 2, 10), abs=1e-4)
    np.testing.assert_allclose(updated["initial"], first, atol=1e-5)
    np.testing.assert_allclose(
        updated["transition"], (pairs + 10 * np.eye(2)) / (pairs.sum(axis=1, keepdims=True) + 10), atol=1e-5
    )


def test_the_update_works_under_jit_vmap_and_grad(x64):
    model, state, batch = dr.start(model := dr.SwitchingIRL(GRID, states=2, habits=False), simulated(model, 60))

    @jax.jit
    def update(value):
        return dr.em_update(model, State(state.parameters | {"value": value}), batch)

    value = state.parameters["value"]
    check_grads(update, (value,), order=1, modes=["rev"], eps=1e-6, atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(
        jax.vmap(update)(jnp.stack([2 * value, value]))[0].parameters["value"][1],
        update(value)[0].parameters["value"],
        atol=1e-7,
    )


def test_log_posterior_gradient_is_exact_with_habits(x64):
    model = dr.SwitchingIRL(GRID, states=2)
    model, state, batch = dr.start(model, simulated(model, 60))

    @jax.jit
    def compute_log_posterior(value):
        return dr.em_update(model, State(state.parameters | {"value": value}), batch)[1]

    check_grads(compute_log_posterior, (state.parameters["value"],), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("options", [{}, {"habits": True, "switching": "location"}, {"switching": "hunger"}], ids=str)
def test_the_objective_never_falls_long_past_convergence(x64, options):
    model, state, batch = dr.start(
        model := dr.SwitchingIRL(GRID, states=2, **options), simulated(model, 300, parameters=STRONG)
    )
    trace = np.asarray(jax.lax.scan(lambda state, _: dr.em_update(model, state, batch), state, length=1200)[1])
    assert np.diff(trace).min() > -1e-8
    assert trace[-1] > trace[0] + 10


def test_a_converged_fit_is_a_stationary_point_of_the_oracle():
    dense = slippery()[0]
    maze = dr.maze_from_transitions(dense)
    table = dr.simulate(model := dr.SwitchingIRL(maze, states=2, habits=False), 400).drop(columns="action")
    fit = dr.fit(model, dr.read_paths(table, maze), restarts=2)
    rewards, initial, transition = irl.from_tables(fit.rewards, fit.transitions)

    def objective(maps):
        each = irl.step_log_likelihoods(
            dense, maps, initial, transition, 0.8, table["session"].to_numpy(), table["location"].to_numpy(int)
        )
        return each.sum() + irl.log_prior(dense, maps, transition, 2, 10)

    assert objective(rewards) == pytest.approx(fit.summary["log_posterior"][0], abs=1e-3)
    assert (
        max(
            abs(objective(rewards + nudge) - objective(rewards - nudge)) / 2e-4
            for nudge in 1e-4 * np.eye(12).reshape(12, 2, 6)
        )
        < 0.02
    )


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_both_routes_of_the_m_step_reach_the_same_optimum(optimizer):
    paths = simulated(model := dr.SwitchingIRL(GRID, states=2, habits=False, intervals=False), parameters=STRONG)
    ours, through_bellman = dr.fit(model, paths, restarts=4), dr.fit(model, paths, restarts=2, optimizer=optimizer)
    assert through_bellman.summary["log_posterior"][0] == pytest.approx(ours.summary["log_posterior"][0], abs=0.05)
    assert np.corrcoef(ours.rewards["reward"], through_bellman.rewards["reward"])[0, 1] > 0.999


@pytest.mark.parametrize(("rate", "stalled"), [(1e-12, True), (1e-3, False), (1e6, True)])
def test_an_optimiser_that_stops_short_is_not_called_converged(rate, stalled):
    paths = simulated(model := dr.SwitchingIRL(GRID, states=1, habits=False))
    fit = dr.fit(model, paths, restarts=1, optimizer="sgd", learning_rate=rate)
    row, best = fit.summary.iloc[0], dr.fit(model, paths, restarts=1).summary["log_posterior"][0]
    assert ("reward_sd" in fit.rewards) != stalled
    if stalled:
        assert row["status"].startswith("stalled; the default search does")
        assert fit.unit().estimate.details["shortfall"] == pytest.approx(best - row["log_posterior"], abs=0.05)
    else:
        assert row["status"] == "converged" and row["log_posterior"] == pytest.approx(best, abs=0.05)


def test_features_identify_their_weights_and_the_discount():
    maze = dr.grid(5, 5)
    features = {"location": range(25), "corner": np.arange(25) == 0, "centre": 100.0 * (np.arange(25) == 12)}
    reward = [3 * features["corner"] - 0.02 * features["centre"]]
    paths = simulated(dr.SwitchingIRL(maze, states=1, gamma=0.6), 30, sessions=400, parameters={"reward": reward})
    fit = dr.fit(dr.SwitchingIRL(maze, states=1, sigma=100, features=features, fit_gamma=True), paths, restarts=1)
    row = fit.summary.iloc[0]
    assert 0.5 < row["gamma_low"] < 0.6 < row["gamma_high"] < 0.7
    assert np.all(np.abs(fit.weights["weight"] - [3, -0.02]) < 3 * fit.weights["weight_sd"])


def test_a_network_fits_and_its_saved_fit_scores_without_it(tmp_path):
    paths = simulated(dr.SwitchingIRL(GRID, states=1), parameters={"reward": STRONG["reward"][:1]})
    network = eqx.nn.MLP(2, "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))
    fit = dr.fit(
        dr.SwitchingIRL(GRID, states=1, features=GRID.coordinates, network=network), paths, restarts=1, out=tmp_path
    )
    assert fit.rewards["reward"].idxmax() == 0
    assert dr.load(tmp_path).score(paths)["log_likelihood"][0] == pytest.approx(fit.summary["log_likelihood"][0])


def test_switching_with_zero_weights_is_the_plain_model(x64):
    paths = simulated(dr.SwitchingIRL(GRID, states=2, switching="hunger"), 200)
    starts = [dr.start(dr.SwitchingIRL(GRID, states=2, switching=by), paths) for by in ((), "location", "hunger")]
    plain, *others = (model.log_likelihoods(state.parameters, batch) for model, state, batch in starts)
    np.testing.assert_allclose(others, [plain, plain], atol=1e-12)


def test_a_covariate_that_drives_switching_is_found():
    model, weights = dr.SwitchingIRL(GRID, states=2, switching="hunger"), np.array([[[0, 1.5], [1.5, 0]]])
    found = dr.fit(model, simulated(model, 6000, parameters=STRONG | {"switching": weights}), restarts=2).switching
    odds = found["log_odds"].to_numpy().reshape(2, 2)
    np.testing.assert_allclose([odds[0, 1] - odds[0, 0], odds[1, 0] - odds[1, 1]], 1.5, atol=0.5)


@pytest.mark.parametrize("motives", [1, 2])
def test_habits_are_not_mistaken_for_motives(motives):
    model = dr.SwitchingIRL(GRID, states=motives, habits=True, intervals=False)
    paths = simulated(model, 50_000, parameters={"reward": 2 * np.eye(9)[[0, 8][:motives]], "transition": 0.9})
    row = dr.fit(model, paths, grid={"states": [1, 2]}, restarts=2).summary.iloc[0]
    assert row["states"] == motives
    assert row["turn_back"] < -0.7
