"""The control laws that are linear and time-invariant, as state-space systems."""

from dataclasses import dataclass

import numpy as np

from controller_node.controllers.lqr import LQR
from controller_node.controllers.pid import PIDConfig
from controller_node.controllers.static import Gain
from controller_node.iteration.offline import OfflinePI
from controller_node.pipeline import ControllerPipeline
from lossyloop.analysis.errors import NotApplicableError
from node_core.batch_math import Array

_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True)
class LinearLaw:
    """u = −Kx + Cs + Dy and s⁺ = As + By, for the fed-back state x, the output y and the law's state s.

    Attributes
    ----------
    K, A, B, C, D : ndarray
    has_derivative : bool
        Whether the law differentiates y. Its first step, and a step after a gap, then differ from the others.
    """

    K: Array
    A: Array
    B: Array
    C: Array
    D: Array
    has_derivative: bool = False

    @staticmethod
    def from_gain(K: Array, output_count: int) -> "LinearLaw":
        """Create the law u = −Kx, which has no state."""
        m = len(K)
        return LinearLaw(
            K, np.zeros((0, 0)), np.zeros((0, output_count)), np.zeros((m, 0)), np.zeros((m, output_count))
        )

    @property
    def is_static(self) -> bool:
        """Whether the law is u = −Kx."""
        return not (len(self.A) or self.D.any())


def extract_linear_law(controller: ControllerPipeline) -> LinearLaw:
    """Return the controller's law, or raise `NotApplicableError` if it is not linear and time-invariant."""
    law, config, model = controller.law, controller.config, controller.model
    if isinstance(config, PIDConfig):
        return _build_pid_law(config, model.period, model.n if controller.estimator else model.p)
    # Not every `StaticFeedback`: MPC's gain describes it only while no constraint is active.
    if not isinstance(law, Gain | LQR | OfflinePI):
        raise NotApplicableError(f'the controller is not a fixed gain or a PID: kind="{config.kind}"')
    if not isinstance(law, LQR) or law.integral_gain is None:
        return LinearLaw.from_gain(law.K, model.p)
    increment = -law.integral_gain * (model.period if model.continuous else 1.0)
    C, B = _factor_matrix(np.pad(increment, ((0, 0), (0, model.p - increment.shape[1]))))
    return LinearLaw(law.K, np.eye(len(B)), B, C, np.zeros((model.m, model.p)))


def _build_pid_law(config: PIDConfig, period: float, feedback_size: int) -> LinearLaw:
    """Return the PID with the state (integral, filtered y), whose derivative is (y − filtered y)/lag."""
    assert config.derivative_filter is not None
    lag = config.derivative_filter + period
    integral_output, integral_input = _factor_matrix(-config.ki * period)
    filter_output, filter_input = _factor_matrix(config.kd / lag)
    poles = np.repeat([1.0, 1 - period / lag], [len(integral_input), len(filter_input)])
    return LinearLaw(
        np.zeros((len(config.kp), feedback_size)),
        np.diag(poles),
        np.vstack([integral_input, period / lag * filter_input]),
        np.hstack([integral_output, filter_output]),
        -config.kp - config.kd / lag,
        has_derivative=bool(config.kd.any()),
    )


def _factor_matrix(matrix: Array) -> tuple[Array, Array]:
    """Return factors of full rank, so that the law has no unused integrator with a pole at 1."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    is_significant = values > _RANK_TOLERANCE * values[0]
    return left[:, is_significant], values[is_significant, None] * right[is_significant]
