"""What a plant's cost and error are measured from: the operating point, or the reference's steady state."""

from node_core.batch_math import Array, compute_norm
from node_core.context import RunContext
from node_core.model import Model
from node_core.packets import Target
from node_core.tracking import build_loop_signals
from plant_node.dynamics.base import OutputTarget


class Objective:
    """Follows the reference and the disturbance from step to step, in physical values.

    Attributes
    ----------
    signals
        None if the scenario has neither a reference nor a disturbance.
    target
        The state and the input of the current setpoint. None stands for the origin.
    setpoint
        The current reference, of shape (p,), or the operating point's output.
    disturbance
        The current disturbance, of shape (m,), or None if there is none.
    """

    def __init__(self, context: RunContext, model: Model) -> None:
        self.signals = build_loop_signals(context, model)
        self._model, self._point = model, model.equilibrium
        self._deviation: Target | None = None
        self.target = Target(self._point.x[None], self._point.u[None]) if model.operating_point else None
        self.setpoint: Array = self._point.y
        self.disturbance: Array | None = None

    def advance_to(self, k: int, model: Model) -> None:
        """Update the attributes for step k, in which the plant has this `model`."""
        signals = self.signals
        if signals is None:
            return
        if model is not self._model:
            self._model = model
            signals.set_model(model)
        signals.schedule.apply_due_changes(k)
        self.setpoint, self.disturbance = signals.get_reference(k), signals.get_disturbance(k)
        if signals.has_reference and (deviation := signals.get_target(k)) is not self._deviation:
            self._deviation = deviation
            self.target = OutputTarget(
                deviation.x + self._point.x, deviation.u + self._point.u, self.setpoint
            )

    def list_disturbance(self) -> list[float]:
        """Return the current disturbance's components."""
        return [] if self.disturbance is None else self.disturbance.tolist()

    def compute_distance(self, x: Array) -> Array:
        """Return each run's ‖x − target.x‖."""
        return compute_norm(x - self.target.x if self.target else x)
