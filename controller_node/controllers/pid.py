"""The PID controller: u = kp·e + ki·∫e dt − kd·dy/dt, with e = r − y. It needs no model.

The derivative acts on the output, so that a setpoint step gives no spike, and through a first-order filter.
Both terms are discretized by backward differences. Without an estimator, a step whose observation is lost
gets no command and adds nothing to the integral, and the next derivative spans the whole gap.
"""

from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np

from controller_node.controllers.base import Controller, StepContext
from controller_node.controllers.integrator import Integrator
from node_core.batch_math import Array, LinearMap, PerRunInt, convert_to_column, select
from node_core.config.array_fields import ZERO, LoopGain
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import DURATION
from node_core.config.location import Location
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model

_DERIVATIVE_GAIN_LIMIT = 10  # the default filter limits the derivative's gain to this multiple of kp


class PIDConfig(ControllerConfig, frozen=True, kw_only=True):
    """A PID controller. A number or a list pairs output i with input i; a matrix has a row per input.

    Attributes
    ----------
    kp
        The proportional gain.
    ki
        The integral gain, for each second.
    kd
        The derivative gain, in seconds.
    derivative_filter
        The time constant of the derivative's filter. The default is kd/(10·kp).
    """

    feedback: ClassVar[Literal["state", "output", "either"]] = "output"

    kp: Annotated[Array, LoopGain()] = ZERO
    ki: Annotated[Array, LoopGain()] = ZERO
    kd: Annotated[Array, LoopGain()] = ZERO
    derivative_filter: Annotated[float | None, DURATION] = None

    @property
    def has_integral_action(self) -> bool:
        """Whether `ki` is not zero."""
        return bool(self.ki.any())

    def needs_model(self, location: Location) -> bool:
        """Return False."""
        return False


class PID(Controller):
    """Acts on the output's error directly, without the target's feedforward."""

    config_type = PIDConfig
    needs_tracking = True
    uses_target = False
    supports_prediction = False

    def __init__(self, config: PIDConfig, context: RunContext, model: Model) -> None:
        if not (config.kp.any() or config.ki.any() or config.kd.any()):
            raise BadInput('controller.kind="pid" needs at least one of the gains kp, ki and kd')
        self._period, self._filter_time = context.period, config.derivative_filter
        if self._filter_time is None:
            proportional = _DERIVATIVE_GAIN_LIMIT * np.abs(config.kp).max()
            self._filter_time = float(np.abs(config.kd).max() / proportional) if proportional else 0.0
            self.resolved_config = msgspec.structs.replace(config, derivative_filter=self._filter_time)
        self._compute_pd = LinearMap(np.hstack([config.kp, -config.kd]))  # of (e, dy/dt)
        self._compute_increment = LinearMap(config.ki * context.period)
        self._integrator = Integrator(context.batch_size, model)
        self._output: Array = np.zeros((context.batch_size, model.p))
        self._output_rate: Array = self._output
        self._last_step: PerRunInt = -1

    def act(self, step: StepContext) -> Array:
        """Return the sum of the three terms."""
        assert step.tracking is not None and self._filter_time is not None
        y = step.tracking.source.estimate_output()
        error = step.tracking.setpoint - y
        elapsed = convert_to_column((step.k - self._last_step) * self._period)
        rate = (self._filter_time * self._output_rate + (y - self._output)) / (self._filter_time + elapsed)
        self._output_rate = select(step.active & (self._last_step >= 0), rate, self._output_rate)
        self._output, self._last_step = (
            select(step.active, y, self._output),
            select(step.active, step.k, self._last_step),
        )
        u = self._compute_pd(error, self._output_rate) + self._integrator.value
        self._integrator.add_increment(step, self._compute_increment(error), u)
        return u
