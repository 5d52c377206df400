"""The keys of [plant] that every kind of plant has, and [operating_point], [integration] and [cost]."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeAlias

import numpy as np

from node_core.batch_math import Array
from node_core.config.array_fields import (
    ONE,
    ZERO,
    Limit,
    Matrix,
    SemidefiniteMatrix,
    StandardDeviation,
    Vector,
)
from node_core.config.base import Config, Dimensions, FileHandler, Trait, get_fields
from node_core.config.documents import convert_to_builtins
from node_core.config.fields import POSITIVE, POSITIVE_DURATION, Choice, Integer, Number, Text
from node_core.config.loader import replace_fields
from node_core.config.location import Location
from node_core.config.names import normalize_key
from node_core.config.table_fields import Table, TableList, ValueOrTable
from node_core.model import InputLimits


class RandomStateConfig(Config, frozen=True, kw_only=True):
    """A random initial state.

    Attributes
    ----------
    uniform
        Each component is drawn uniformly from ± this.
    """

    uniform: Annotated[Array, Vector("n", broadcast=True)] = ONE


class KicksConfig(Config, frozen=True, kw_only=True):
    """Periodic random additions to the state.

    Attributes
    ----------
    every
        The steps between two kicks.
    size
        Each component of a kick is drawn uniformly from ± this.
    """

    every: Annotated[int, Integer(low=1)]
    size: Annotated[Array, Vector("n", broadcast=True)]


class InputRangeConfig(Config, frozen=True, kw_only=True):
    """Asymmetric limits of the inputs.

    Attributes
    ----------
    min, max
        The lowest and the highest value of each input.
    """

    min: Annotated[Array, Limit("m")] = np.array(-np.inf)
    max: Annotated[Array, Limit("m")] = np.array(np.inf)

    def finish_validation(self, location: Location) -> Self:
        """Require a range that is not empty."""
        if self.min.shape == self.max.shape and (self.min >= self.max).any():
            location.join_key("max").reject_value(self.max, f"above min={self.min.tolist()}")
        return self


_INPUT_LIMIT = ValueOrTable(Limit("m"), Table(InputRangeConfig))


class ProcessCovarianceConfig(Config, frozen=True, kw_only=True):
    """Correlated noise on the state.

    Attributes
    ----------
    covariance
        The covariance matrix of one step's noise.
    """

    covariance: Annotated[Array, SemidefiniteMatrix("n")]


class MeasurementCovarianceConfig(Config, frozen=True, kw_only=True):
    """Correlated noise on the outputs.

    Attributes
    ----------
    covariance
        The covariance matrix of one measurement's noise.
    """

    covariance: Annotated[Array, SemidefiniteMatrix("p")]


# A standard deviation for each component, or a covariance matrix.
Noise: TypeAlias = Array | ProcessCovarianceConfig | MeasurementCovarianceConfig
PROCESS_NOISE = ValueOrTable(StandardDeviation("n"), Table(ProcessCovarianceConfig))
MEASUREMENT_NOISE = ValueOrTable(StandardDeviation("p"), Table(MeasurementCovarianceConfig))


def compute_noise_covariance(noise: Noise) -> Array:
    """Return the covariance matrix of a validated noise setting."""
    return np.diag(np.square(noise)) if isinstance(noise, np.ndarray) else noise.covariance


def compute_largest_deviation(noise: Noise) -> float:
    """Return the largest standard deviation among the components of a noise setting."""
    return float(noise.max() if isinstance(noise, np.ndarray) else np.sqrt(noise.covariance.max()))


class SwitchConfig(Config, frozen=True, kw_only=True):
    """A mode of the plant. Its other keys replace those of the previous mode, such as A or B.

    Attributes
    ----------
    step
        The first step with these dynamics. Without it, the switch waits for a live change.
    """

    step: Annotated[int | None, Integer()] = None
    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]

    @property
    def values(self) -> dict[str, Any]:
        """The keys of the dynamics, as written."""
        return {key: value for key, value in self.table.items() if normalize_key(key) != "step"}

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the keys of the dynamics."""
        return table | convert_to_builtins(self.values, "plant.switch", str)


class PlantConfig(Config, frozen=True, kw_only=True):
    """The plant.

    Attributes
    ----------
    kind
        A built-in kind, "external" for a device, or "module:Class".
    x0
        The initial state: a list, or a table for a random one.
    noise
        The standard deviation of the noise that is added to the state at each step, or its covariance.
    measurement_noise
        The standard deviation of the sensor's noise, or its covariance.
    kicks
        Periodic random additions to the state.
    on_loss
        The input of a step that has neither a command nor a buffered input. "buffer" gives zero too.
    on_late
        Whether a command that missed its step is still used. The default is "apply" in continuous time
        and with delay compensation.
    input_limit
        The actuator clips each input to ± this, or to a table's range.
    watchdog
        After this time without a command, the input is safe_input.
    safe_input
        The input after the watchdog expires. The default is that of the operating point.
    bound
        The run ends as diverged when the state's distance from its target exceeds this.
    switch
        The plant's further modes.
    """

    kind: Annotated[str, Text()]
    x0: Annotated[
        Array | RandomStateConfig, ValueOrTable(Vector("n"), Table(RandomStateConfig)), Trait.SIMULATED
    ] = RandomStateConfig()
    noise: Annotated[Noise, PROCESS_NOISE, Trait.SIMULATED, Trait.LIVE] = ZERO
    measurement_noise: Annotated[Noise, MEASUREMENT_NOISE, Trait.SIMULATED, Trait.LIVE] = ZERO
    kicks: Annotated[KicksConfig | None, Table(KicksConfig), Trait.SIMULATED] = None
    on_loss: Annotated[str | None, Choice("zero", "hold", "buffer"), Trait.SIMULATED] = None
    on_late: Annotated[str | None, Choice("drop", "apply"), Trait.SIMULATED] = None
    input_limit: Annotated[Array | InputRangeConfig | None, _INPUT_LIMIT] = None
    watchdog: Annotated[float | None, POSITIVE_DURATION, Trait.SIMULATED] = None
    safe_input: Annotated[Array | None, Vector("m", broadcast=True), Trait.SIMULATED] = None
    bound: Annotated[float | None, POSITIVE] = None
    switch: Annotated[tuple[SwitchConfig, ...], TableList(SwitchConfig), Trait.SIMULATED] = ()

    def check_values(self, location: Location) -> None:
        """Require a positive input limit."""
        if isinstance(self.input_limit, np.ndarray) and (self.input_limit <= 0).any():
            location.join_key("input_limit").reject_value(self.input_limit, "above 0")

    def build_input_limits(self, m: int) -> InputLimits | None:
        """Return the limits of `m` inputs, or None if all are unlimited."""
        if self.input_limit is None:
            return None
        limit = _INPUT_LIMIT.validate_value(self.input_limit, Location("plant.input_limit"), {"m": m})
        lower, upper = (limit.min, limit.max) if isinstance(limit, InputRangeConfig) else (-limit, limit)
        return InputLimits(lower, upper) if np.isfinite(lower).any() or np.isfinite(upper).any() else None

    def list_switchable_keys(self) -> list[str]:
        """Return the keys of the dynamics, which a switch or a live change can replace."""
        common_keys = get_fields(PlantConfig)
        return [
            name for name in get_fields(type(self)) if name not in common_keys and name not in ("time", "C")
        ]

    def replace_dynamics(self, values: Mapping[str, Any], location: Location, dimensions: Dimensions) -> Self:
        """Return a validated copy in which switchable keys have the `values` as written."""
        return replace_fields(self, values, location, dimensions)

    def compute_initial_magnitude(self) -> float:
        """Return the largest magnitude that x0 gives to a component."""
        return float(np.abs(self.x0.uniform if isinstance(self.x0, RandomStateConfig) else self.x0).max())

    def compute_initial_moment(self, operating_state: Array | float = 0.0) -> Array:
        """Return E[x(0)x(0)ᵀ] of a validated table, in deviations from the `operating_state`."""
        if isinstance(self.x0, RandomStateConfig):
            return np.diag(np.square(self.x0.uniform) / 3)
        return np.outer(self.x0 - operating_state, self.x0 - operating_state)


class BuiltinPlantConfig(PlantConfig, frozen=True, kw_only=True):
    """A plant of a built-in kind. A user's class defines its outputs itself, and keeps the key C free.

    Attributes
    ----------
    C
        The output matrix of y = Cx. By default the whole state is measured.
    """

    C: Annotated[Array | None, Matrix("p", "n")] = None


class OperatingPointConfig(Config, frozen=True, kw_only=True):
    """The equilibrium around which the plant is controlled. If x or u is missing, it is solved for.

    Attributes
    ----------
    x
        The state.
    u
        The input.
    """

    x: Annotated[Array | None, Vector("n")] = None
    u: Annotated[Array | None, Vector("m")] = None


class IntegrationConfig(Config, frozen=True, kw_only=True):
    """The accuracy with which a continuous nonlinear plant is integrated.

    Attributes
    ----------
    tolerance
        The relative error of each state in one step.
    absolute_tolerance
        The error that is negligible in a state near zero.
    """

    tolerance: Annotated[float, Number(low=1e-10, high=1e-2)] = 1e-6
    absolute_tolerance: Annotated[float, POSITIVE] = 1e-12


class CostConfig(Config, frozen=True, kw_only=True):
    """The running cost xᵀQx + uᵀRu.

    Attributes
    ----------
    Q
        The weight of the state; CᵀC by default. A number or a flat list gives the diagonal.
    R
        The weight of the applied input.
    """

    Q: Annotated[Array | None, SemidefiniteMatrix("n")] = None
    R: Annotated[Array, SemidefiniteMatrix("m")] = ONE
