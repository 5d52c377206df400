"""The Luenberger observer, with a constant gain from pole placement."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from controller_node.estimators.base import Estimate, Estimator
from controller_node.synthesis.pole_placement import place_poles
from node_core.batch_math import Array, LinearMap, Mask, select
from node_core.config.array_fields import Poles
from node_core.config.estimator_config import ObserverConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.estimation.kalman_design import check_detectable
from node_core.model import Model


class LuenbergerConfig(ObserverConfig, frozen=True, kw_only=True):
    """A Luenberger observer.

    Attributes
    ----------
    poles
        The poles of the estimation error without losses, in the plant's time domain.
    """

    poles: Annotated[NDArray[np.complex128], Poles()]


class LuenbergerObserver(Estimator):
    """x̂ = x̂⁻ + L(y − Cx̂⁻), where (I − LC)A has the given poles. A lost measurement gives no correction."""

    config_type = LuenbergerConfig

    def __init__(self, config: LuenbergerConfig, context: RunContext, model: Model) -> None:
        model.require_matrices('estimator.kind="luenberger"')
        check_detectable(model)
        if context.config.controller and context.config.controller.cancels_load:
            raise BadInput('controller.integral needs estimator.kind="kalman" with this controller')
        super().__init__(context, model, None)
        sampled, C = model.discretize_model(), model.output_matrix
        if model.continuous and (config.poles.real >= 0).any():
            raise BadInput("estimator.poles must have negative real parts in continuous time")
        poles = np.exp(config.poles * model.period) if model.continuous else config.poles
        try:
            self.L = place_poles(replace(sampled, A=sampled.A.T, B=(C @ sampled.A).T), poles).T
        except BadInput as error:
            raise BadInput(
                f"estimator.poles cannot be placed for the dual pair (Aᵀ, (CA)ᵀ): {error}"
            ) from None
        self._correct = LinearMap(np.hstack([np.eye(model.n) - self.L @ C, self.L]))

    def correct_estimate(self, estimate: Estimate, y: Array, received: Mask) -> Estimate:
        """Apply the constant gain."""
        return Estimate(select(received, self._correct(estimate.x, y), estimate.x), None)
