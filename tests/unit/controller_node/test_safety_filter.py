import itertools

import numpy as np
import pytest
from support import step_batch

import lossyloop
from controller_node.synthesis.safety_margin import design_safety_margin

NOMINAL = {
    "plant.switch": None,
    "plant.noise": 0.01,
    "plant.x0": {"uniform": 1},
    "plant.bound": 1e6,
    "channel.actuator.loss": 0.3,
}
FILTER = {"controller.safety_filter": True}
QUANTIZERS = ["none", "adaptive-log", {"kind": "log", "rho": 0.7}]
RANDOM_NETWORK = """
import numpy as np

class Network:
    rng = np.random.default_rng(0)
    hidden, output = rng.normal(size=(16, 2)), rng.normal(size=(1, 16))

    def act(self, k, x):
        return self.output @ np.maximum(self.hidden @ x, 0)

class Silent:
    def act(self, k, x):
        return None
"""


def run_batch(overrides, run_count=4000, steps=200):
    return step_batch("ddpg", range(run_count), steps, NOMINAL | overrides)[0].plant


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("K", [[0, 0], [3.75, -1.25]], ids=["zero", "wrong-sign"])
def test_filter_keeps_a_useless_gain_bounded_in_every_run(K, quantizer):
    overrides = {"controller": {"kind": "gain", "K": K}, "channel.actuator.quantizer": quantizer}
    assert np.all(run_batch(overrides, 100).diverged)
    assert not np.any(run_batch(overrides | FILTER).diverged)


@pytest.mark.parametrize("name", ["Network", "Silent"])
def test_filter_keeps_a_users_class_bounded(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "useless_laws.py").write_text(RANDOM_NETWORK)
    data = lossyloop.Scenario.load("ddpg", NOMINAL | {"controller": {"kind": f"useless_laws:{name}"}}).data
    assert np.all(step_batch(data, range(10), 200)[0].plant.diverged)
    assert not np.any(step_batch(data, range(100), 200, FILTER)[0].plant.diverged)


@pytest.mark.parametrize("quantizer", QUANTIZERS[:2])
def test_filter_adds_little_to_the_bundled_policys_cost(quantizer):
    overrides = {"channel.actuator.quantizer": quantizer}
    filtered, plain = (np.median(run_batch(overrides | extra, 1000).cost) for extra in (FILTER, {}))
    assert filtered < 1.02 * plain


@pytest.mark.parametrize("seed", range(8))
def test_filter_output_meets_the_lyapunov_condition_with_no_slack(seed):
    rng = np.random.default_rng(seed)
    m, loss, base = 1 + seed % 2, 0.1, 1 / 0.9
    A, B = rng.normal(size=(3, 3)), rng.normal(size=(3, m))
    A *= 1.1 / np.abs(np.linalg.eigvals(A)).max()
    scenario = {
        "steps": 1,
        "plant": {"A": A, "B": B},
        "channel": {"actuator": {"loss": loss, "quantizer": {"kind": "log", "rho": 1 / base}}},
        "controller": {"kind": "gain", "K": rng.normal(size=(m, 3)), "safety_filter": True},
    }
    loop, (step,) = step_batch(scenario, range(200), 1)
    P = design_safety_margin(A, B, loss, (base - 1) / (base + 1)).P

    def compute_value(x):
        return np.einsum("ri,ij,rj->r", x, P, x)

    free = step.x @ A.T
    worst = np.max(
        [
            loss * compute_value(free) + (1 - loss) * compute_value(free + (step.command.u * gains) @ B.T)
            for gains in itertools.product((1, base), repeat=m)
        ],
        axis=0,
    )
    ratio = worst / (compute_value(step.x) - 0.1 * np.square(step.x).sum(axis=1))
    changed = loop.controller.encoder.safety_filter.has_acted
    assert changed.any()
    np.testing.assert_allclose(ratio[changed], 1, rtol=1e-7)
    assert (ratio[~changed] <= 1 + 1e-9).all()
    requested = -step.x @ scenario["controller"]["K"].T
    np.testing.assert_allclose(step.command.u[~changed], requested[~changed])


def test_filter_reports_its_actions_and_what_voids_the_guarantee():
    overrides = {"controller": {"kind": "gain", "K": [0, 0]}} | FILTER
    result = lossyloop.simulate("ddpg", set=NOMINAL | overrides)
    report = result.summary["safety_filter"]
    assert report["guaranteed"]
    assert report["changed_commands"] == result.trace["filtered"].sum() > 0
    voided = lossyloop.simulate("ddpg", set=overrides | {"plant.input_limit": 50}).summary
    assert not voided["safety_filter"]["guaranteed"]
    assert sum("input_limit" in note or "after a switch" in note for note in voided["notes"]) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"channel.actuator.loss": 0.45}, "the limit is 0.4444"),
        ({"channel.actuator.quantizer": {"kind": "log", "rho": 1 / 3}}, "±0.5: the limit is 0.2593"),
        (
            {"channel.actuator.loss": {"kind": "gilbert-elliott", "rate": 0.1, "burst": 3}},
            "independent losses",
        ),
        ({"plant.on_loss": "hold"}, "plant.on_loss"),
        ({"controller.packet_length": 2}, "controller.packet_length"),
    ],
)
def test_filter_without_a_guarantee_is_refused(overrides, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        lossyloop.simulate("ddpg", set=NOMINAL | FILTER | overrides)
