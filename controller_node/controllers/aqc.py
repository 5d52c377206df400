"""Adaptive quantized control, after Wafi and Siami. Equation numbers are theirs.

Each step:

1. δ_max follows from the gain by (2.14).                       `sector.SectorRule`
2. M₂ is the coarsest level 1 + 3·1.3ʲ within δ_max.            `sector.SectorRule`
3. u = 2Kx / (1 + M₂), (2.13).                                  `act`, then `sector.centre_in_sector`
4. The channel rounds u up to a power of M₂, (2.3).             `quantizers.round_up_to_power`
5. x(k+1) and the acknowledgement update K by (2.15).           `learn`

Every controller behind the adaptive quantizer takes steps 1 to 4, so they are shared. This file
keeps the paper's sign, u = +Kx; `gain` reports the usual one.
"""

from typing import Annotated

import numpy as np

from controller_node.controllers.base import Controller, StepContext, Transition
from controller_node.sector import compute_aqc_design
from node_core.batch_math import Array, LinearMap, QuadraticForm, has_any, multiply_matrix_vector, select
from node_core.config.array_fields import ONE, ZERO, Matrix, SemidefiniteMatrix
from node_core.config.controller_config import ControllerConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model


class AQCConfig(ControllerConfig, frozen=True, kw_only=True):
    """Adaptive quantized control.

    Attributes
    ----------
    K0
        The initial gain.
    Q
        The adaptation gain, with eigenvalues between 0 and 2.
    """

    K0: Annotated[Array, Matrix("m", "n")] = ZERO
    Q: Annotated[Array, SemidefiniteMatrix("m")] = ONE


class AQC(Controller):
    """Knows P, A_s and B, and never the true A. Stability needs A − A_s in the range of B."""

    K: Array
    config_type = AQCConfig
    learns = True
    adapts = True

    def __init__(self, config: AQCConfig, context: RunContext, model: Model) -> None:
        self._design = design = compute_aqc_design(model)
        identity = np.eye(model.m)
        self.K: Array = np.tile(0.0 - config.K0, (context.batch_size, 1, 1))
        eigenvalues = np.linalg.eigvalsh(config.Q)
        if not 0 < eigenvalues[0] <= eigenvalues[-1] < 2:
            raise BadInput("controller.Q is the adaptation gain: its eigenvalues must lie between 0 and 2")
        self._Q = None if np.array_equal(config.Q, identity) else config.Q
        B_plus = np.linalg.pinv(design.B)
        self._residual = LinearMap(np.hstack([B_plus, -B_plus @ design.A_s, -identity]))  # of (x(k+1), x, v)
        self._P = QuadraticForm(design.P)

    @property
    def gain(self) -> Array:
        """K of u = −Kx."""
        return 0.0 - self.K

    def act(self, step: StepContext) -> Array:
        """Return Kx."""
        return multiply_matrix_vector(self.K, step.x)

    def predict_state(self, x: Array, v: Array) -> Array:
        """Return the next state by the model that the gain implies."""
        return self._design.predict_state(self.K, x, v)

    def learn(self, transition: Transition) -> None:
        """Apply (2.15): K ← K − η Q B⁺[x(k+1) − A_s x − B q_s] xᵀ / (1 + xᵀPx), where q_s = v − Kx."""
        ack = transition.ack
        is_buffered = ack.buffer_offset > 0
        eta = transition.mask & (ack.delivered if is_buffered is False else ack.delivered | is_buffered)
        if not has_any(eta):
            return
        x = transition.x
        error: Array = self._residual(transition.x_next, x, ack.applied) + multiply_matrix_vector(self.K, x)
        if self._Q is not None:
            error = np.matvec(self._Q, error)
        error = select(eta, error / (1 + self._P(x))[:, None], 0.0)
        self.K = self.K - error[:, :, None] * x[:, None, :]
