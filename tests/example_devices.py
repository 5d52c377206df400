"""Paths and helpers for tests of the example devices."""

from support import ROOT, read_summary, wait_until

import lossyloop

EXAMPLES_DIRECTORY = ROOT / "examples" / "devices"
PLANT_SCENARIO = EXAMPLES_DIRECTORY / "plant.toml"
POSITION_SCENARIO = EXAMPLES_DIRECTORY / "plant_position.toml"
CONTROLLER_SCENARIO = EXAMPLES_DIRECTORY / "controller.toml"
# The source edit that gives controller_device.py a gain for the mass and spring.
DAMPING_GAIN_EDIT = {"((-3.75, 1.25),)": "((6.0, 4.5),)"}
POSITION_ONLY_EDITS = {
    "plant_device": {"options.position_only)": "True)"},
    "esp32_plant": {"POSITION_ONLY = False": "POSITION_ONLY = True"},
}
NO_BUFFER_EDIT = {'"buffer": BUFFER_LENGTH, ': "", "BUFFER_LENGTH = 16": "BUFFER_LENGTH = 1"}
# A rig that rests at the position 20 under the input 3.
OFFSET_RIG_EDIT = {
    "[self.position, self.velocity]": "[20 + self.position, self.velocity]",
    "self.force = v[0]": "self.force = v[0] - 3",
    "SAFE_INPUT = [0.0]": "SAFE_INPUT = [3.0]",
}
OFFSET_RIG_OVERRIDES = {
    "operating_point": {"x": [20, 0], "u": [3]},
    "plant.input_limit": {"min": 2.5, "max": 5},
}


def wait_for_summary_count(run_directory, key, threshold):
    """Wait until the value of `key` in the run's summary exceeds `threshold`."""
    wait_until(lambda: read_summary(run_directory).get(key, 0) > threshold, what=f"{key} > {threshold}")


def run_plant_device(broker, overrides=None, scenario=PLANT_SCENARIO, **options):
    """Run a scenario against the device with the run id "rig"."""
    return lossyloop.run(scenario, set=overrides, broker=broker.url, run_id="rig", **options)
