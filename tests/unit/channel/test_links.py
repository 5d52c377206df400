import numpy as np
import pytest
from scipy import stats
from support import get_burst_lengths, is_within_binomial_bounds

import lossyloop
from node_core.random_streams import RandomStream

STABLE = {"steps": 30, "plant": {"A": 0.5, "B": 1, "x0": 1}, "controller": {"kind": "gain", "K": -0.1}}


def sample_outcomes(count, link="actuator", **settings):
    loop = lossyloop.Loop(STABLE | {"channel": {link: settings}})
    return [loop.network.links[link].draw_outcome(k) for k in range(count)]


def test_random_stream_draw_depends_only_on_seed_run_name_and_step():
    batch, single = RandomStream(7, range(900), "a", 3), RandomStream(7, [511], "a", 3)
    for k in (10**9, 5, 300, 4):
        np.testing.assert_array_equal(batch.draw_vector(k)[511], single.draw_vector(k)[0])
    others = RandomStream(8, [511], "a", 3), RandomStream(7, [511], "b", 3)
    assert all((other.draw_vector(4) != single.draw_vector(4)).all() for other in others)


@pytest.mark.parametrize("normal", [False, True])
def test_random_stream_draws_match_distribution_and_are_uncorrelated(normal):
    stream = RandomStream(1, range(200), "x", normal=normal)
    draws = np.array([stream.draw_vector(k)[:, 0] for k in range(200)])
    assert stats.kstest(draws.ravel(), "norm" if normal else "uniform").pvalue > 0.01
    for table in (draws, draws.T):
        assert abs(np.corrcoef(table[1:].ravel(), table[:-1].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("link", ["actuator", "sensor", "ack"])
def test_bernoulli_loss_each_link_matches_probability(link):
    assert is_within_binomial_bounds(
        sum(outcome.lost for outcome in sample_outcomes(20_000, link, loss=0.3)), 20_000, 0.3
    )


def test_gilbert_elliott_loss_burst_lengths_are_geometric():
    lost = [
        outcome.lost
        for outcome in sample_outcomes(60_000, loss={"kind": "gilbert-elliott", "p": 0.05, "r": 0.25})
    ]
    lengths = np.array(get_burst_lengths(lost))
    assert np.mean(lost) == pytest.approx(1 / 6, abs=0.015)
    assert lengths.mean() == pytest.approx(4, rel=0.06)
    assert is_within_binomial_bounds((lengths == 1).sum(), len(lengths), 0.25)


def test_outage_with_period_repeats():
    lost = [outcome.lost for outcome in sample_outcomes(30, outages=[{"start": 3, "steps": 2, "every": 10}])]
    assert np.flatnonzero(lost).tolist() == [3, 4, 13, 14, 23, 24]


@pytest.mark.parametrize(
    ("delay", "distribution"),
    [
        ({"kind": "uniform", "low": 1, "high": 3}, stats.uniform(1, 2)),
        ({"kind": "normal", "mean": 5, "jitter": 0.5}, stats.norm(5, 0.5)),
        ({"kind": "exponential", "low": 1, "mean": 3}, stats.expon(1, 2)),
    ],
)
def test_delay_each_kind_matches_distribution(delay, distribution):
    assert (
        stats.kstest(
            [outcome.delay for outcome in sample_outcomes(3000, delay=delay)], distribution.cdf
        ).pvalue
        > 0.01
    )


def test_losses_different_controllers_are_identical():
    aqc, lqr = (lossyloop.simulate(set={"controller.kind": kind}) for kind in ("aqc", "lqr"))
    assert (aqc.cause == lqr.cause).all()
    assert "injected" in aqc.cause


def test_command_late_is_dropped_or_applied_late():
    assert lossyloop.simulate(STABLE, set={"channel.actuator.delay": 0.99}).delivered.all()
    delay = {"channel.sensor.delay": 0.5, "channel.actuator.delay": 1.5}
    dropped = lossyloop.simulate(STABLE, set=delay)
    assert dropped.summary["lost"] == {"injected": 0, "late": 30, "transport": 0}
    assert not dropped.applied.any()
    applied = lossyloop.simulate(STABLE, set=delay | {"plant.on_late": "apply"})
    np.testing.assert_array_equal(applied.applied[2:], applied.v[:-2])


def test_command_overtaken_is_never_applied():
    overrides = {"channel.actuator.delay": {"kind": "uniform", "high": 4}, "plant.on_late": "apply"}
    result = lossyloop.simulate(STABLE, set=overrides | {"steps": 300, "plant.noise": 1})
    requested = result.v[:, 0].tolist()
    order = [requested.index(value) for value in result.applied[:, 0] if value]
    assert order == sorted(set(order))
    assert 100 < len(order) < 250


def test_observation_lost_yields_no_command():
    result = lossyloop.simulate(STABLE, set={"channel.sensor.loss": 0.5})
    lost = result.cause == "injected"
    assert lost.any()
    assert (result.u[:, 0] == 0).tolist() == lost.tolist()


def test_sensor_quantizer_rounds_observation_and_sets_bit_count():
    quantizer = {"kind": "uniform", "step": 0.25, "max": 1}
    result = lossyloop.simulate(STABLE, set={"channel.sensor.quantizer": quantizer})
    np.testing.assert_allclose(result.u, 0.1 * np.round(result.x * 4) / 4)
    assert result.summary["bits_per_step"] == {"sensor": 4, "actuator": 64, "ack": 64}
