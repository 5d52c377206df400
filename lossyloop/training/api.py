"""The public function `train`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lossyloop.training.cases import create_cases
from lossyloop.training.dependencies import require_modules
from lossyloop.training.output_files import reserve_output_files
from lossyloop.training.result import TrainingResult, TrainingRound
from lossyloop.training.settings import load_settings
from node_core.config.base import get_fields
from node_core.config.fields import Flag, parse_argument
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource
from node_core.config.scenario_config import ScenarioConfig


def train(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    preset: str = "default",
    modes: bool = False,
    intervals: Mapping[str, tuple[float, float] | str] | None = None,
    progress: Callable[[TrainingRound], None] | None = None,
    on_final_evaluation: Callable[[], None] | None = None,
    **settings: Any,
) -> TrainingResult:
    """Train a DDPG policy on a scenario's nominal plant, or over a range of plants and losses.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        A bundled scenario's name, a scenario file, or its content.
    set : mapping, optional
        Scenario overrides by dotted key, as with `--set`.
    seed : int
        The same seed gives the same policy on one machine.
    out : str or path, optional
        A new .onnx file. It holds the best policy so far after every round. The learning curve is
        written beside it, as .csv and .png. By default nothing is written.
    preset : {"default", "paper"}
        The base values of the settings.
    modes : bool
        Whether to train over all modes of the plant, which are its [[plant.switch]] entries and its first.
    intervals : mapping, optional
        (low, high) by the dotted key of a number in the plant's dynamics, such as
        ``{"plant.A.1.0": (-3, -1.5)}``. Training covers the vertices and the center of this box.
    progress : callable, optional
        Called with a `TrainingRound` after each round.
    on_final_evaluation : callable, optional
        Called before the best policy is evaluated on the test runs.
    **settings
        Fields of `Settings` that override the preset, such as ``rounds=400`` or ``loss=(0, 0.1)``.

    Returns
    -------
    TrainingResult
        The best policy and its evaluation. Ctrl-C after the first round ends the training early, and
        the result has ``stopped="interrupted"``.

    Raises
    ------
    BadInput
        If the scenario or a setting is invalid, or an output file already exists.
    LossyloopError
        If torch or onnx is not installed, or an output file cannot be written.
    """
    training_settings = load_settings(preset, settings)
    seed = parse_argument("seed", seed, get_fields(ScenarioConfig)["seed"].field_type)
    modes = parse_argument("modes", modes, Flag())
    cases = create_cases(
        Scenario.load(scenario, set), training_settings.loss, modes=modes, intervals=intervals
    )
    require_modules("torch", "onnx")
    policy_path = None if out is None else Path(out)
    with reserve_output_files(policy_path):
        # Importing torch takes seconds, so it follows all validation.
        from lossyloop.training.trainer import Trainer, configure_torch

        with configure_torch():
            trainer = Trainer(cases, training_settings, seed, policy_path)
            return trainer.run_training(progress or (lambda _: None), on_final_evaluation or (lambda: None))
