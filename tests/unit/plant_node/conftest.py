from pathlib import Path

import plant_samples
import pytest

import lossyloop


@pytest.fixture
def load_sample():
    """Return a function that loads a scenario with a class of plant_samples.py, open loop by default."""

    def load_scenario(name, x0, *, period=0.1, steps=20, u=0.0, overrides=None, **arguments):
        data = {
            "steps": steps,
            "clock": {"period": period},
            "plant": {"kind": f"plant_samples:{name}", "x0": x0, **arguments},
            "controller": {"kind": "plant_samples:Constant", "value": u},
        }
        return lossyloop.Scenario.load(
            lossyloop.Scenario(name, data, Path(plant_samples.__file__).parent), overrides
        )

    return load_scenario
