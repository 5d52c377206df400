"""The `pi-online` controller: the work of each step. `learner` has the algorithm."""

from dataclasses import replace
from typing import Any

import numpy as np

from controller_node.controllers.base import Controller, StepContext, Transition
from controller_node.iteration.config import OnlinePIConfig
from controller_node.iteration.learner import OnlineLearner, Stage
from controller_node.iteration.non_convergence import NonConvergenceReason
from controller_node.synthesis.linear_solvers import MAX_KRONECKER_STATES
from controller_node.synthesis.riccati import validate_input_weight
from node_core.batch_math import Array, Mask, get_first_run, has_all, has_any, list_runs, negate
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model

_STAGE_SECONDS = 1e-3  # of the period for each stage on a small plant; mostly margin for slow machines
_MAX_STAGES_PER_STEP = 1000  # more than one window can need


class OnlinePI(Controller):
    """Applies the learner's gain and excitation, and passes it the acknowledged steps.

    Attributes
    ----------
    learner : OnlineLearner
    """

    config_type = OnlinePIConfig
    learns = True
    adapts = True
    supports_prediction = False
    trace_columns = ("learning", "exploration")

    def __init__(self, config: OnlinePIConfig, context: RunContext, model: Model) -> None:
        validate_input_weight(model, "policy iteration")
        if not model.B.any():
            raise BadInput("pi-online requires a nonzero input matrix; set controller.B")
        if context.config.disturbance is not None:
            raise BadInput(
                '[disturbance] is not supported with controller.kind="pi-online": acknowledgements do not '
                'report the load, which would bias the learned gain; use "pi-offline", or "lqr" with '
                "controller.integral"
            )
        self._has_reference = context.config.reference is not None
        # NaN guarantees that no result depends on A.
        self.learner = OnlineLearner(config, context, replace(model, A=np.full((model.n, model.n), np.nan)))
        # The budget is a count and not a time, so that a real-time run replays exactly.
        stage_seconds = _STAGE_SECONDS * max(1, model.n / MAX_KRONECKER_STATES) ** 3
        self._stages_per_step = max(1, int(min(model.period / stage_seconds, _MAX_STAGES_PER_STEP)))
        self._started: Mask = False

    @property
    def gain(self) -> Array:
        """The active gain of each run."""
        return self.learner.K

    def act(self, step: StepContext) -> Array:
        """Return −Kx, with the excitation of a run that is learning."""
        learner = self.learner
        if self._started is not True:
            self._start_new_runs(step)
        if self._has_reference and step.tracking:
            learner.extend_operating_range(step.tracking.source.get_target(step.k).x, step.active)
        if learner.stage.item(0) != Stage.MONITOR and get_first_run(step.active):
            learner.log.record_command(step.x[0], learner.operating_range.item(0))
        u = 0.0 - np.matvec(learner.K, step.x)  # unlike negation, subtraction never gives −0.0
        if learner.on_policy:
            return learner.pause.excite_input(step.k, u)
        return learner.probe.excite_input(step.k, u, step.active)

    def learn(self, transition: Transition) -> None:
        """Record the step and the delay of its command."""
        learner = self.learner
        learner.recorder.add_transition(transition)
        learner.delay_estimator.add_transition(transition)
        if learner.stage.item(0) != Stage.MONITOR and get_first_run(transition.mask):
            learner.log.record_transition(transition.x[0], transition.ack.applied[0], transition.x_next[0])

    def run_deferred_work(self, step: StepContext) -> None:
        """Execute a bounded number of stages in the runs whose window is full."""
        for _ in range(self._stages_per_step):
            ready = step.active & self.learner.recorder.is_full
            if not has_any(ready):
                return
            self.learner.advance_stages(step.k, ready)

    def get_trace_values(self) -> list[float]:
        """Return whether the first run is learning, and the exploration cost of its completed episodes."""
        return [float(self.learner.stage.item(0) != Stage.MONITOR), self.learner.log.exploration_cost]

    def build_report(self) -> dict[str, Any]:
        """Return the summary's `learning` and `notes`."""
        learner = self.learner
        return learner.log.build_report(
            is_learning=learner.stage.item(0) != Stage.MONITOR,
            reason=NonConvergenceReason(learner.non_convergence_reason.item(0)),
            gain_error=learner.gain_error.item(0),
            end_step=learner.end_step.item(0),
            P=learner.P[0],
        )

    def _start_new_runs(self, step: StepContext) -> None:
        runs = list_runs(step.active & negate(self._started), len(step.x))
        self.learner.start_learning(runs, step.x[runs])
        started = self._started | step.active
        self._started = True if has_all(started) else started
