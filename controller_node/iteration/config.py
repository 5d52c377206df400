"""The [controller] table of `pi-online`."""

from typing import Annotated, Self

from controller_node.iteration.acceptance import MAX_INTERIM_UNCERTAINTY
from node_core.batch_math import Array
from node_core.config.array_fields import ZERO, Matrix
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import NONNEGATIVE, Choice, Number
from node_core.config.location import Location
from node_core.config.quantities import PERCENT

_MAX_ON_POLICY_STATES = 12  # the regression has n(n + 1)/2 unknowns, and is ill-conditioned for more


class OnlinePIConfig(ControllerConfig, frozen=True, kw_only=True):
    """Policy iteration on data from the running loop. It does not use A.

    Attributes
    ----------
    K0
        The gain until a better one is known.
    method
        "off-policy" iterates on data from a probing signal. "on-policy" applies and evaluates each gain.
    tolerance
        Learning has converged when three standard errors of K are under this fraction of its norm.
    probe
        The state norm that probing may cause, off-policy. The default is the largest observed state norm.
    """

    K0: Annotated[Array, Matrix("m", "n")] = ZERO
    method: Annotated[str, Choice("off-policy", "on-policy")] = "off-policy"
    tolerance: Annotated[float, Number(low=1e-6, high=MAX_INTERIM_UNCERTAINTY, units=PERCENT)] = 0.02
    probe: Annotated[float | None, NONNEGATIVE] = None

    @property
    def on_policy(self) -> bool:
        """Whether `method` is "on-policy"."""
        return self.method == "on-policy"

    def check_values(self, location: Location) -> None:
        """Reject `probe` for the method that has no probing signal."""
        if self.on_policy and self.probe is not None:
            location.join_key("probe").raise_error(
                'is not supported when controller.method="on-policy"; remove the key'
            )

    def finish_validation(self, location: Location) -> Self:
        """Reject the on-policy method for a large plant. K0 has its final shape once that size is known."""
        if self.on_policy and self.K0.ndim == 2 and self.K0.shape[1] > _MAX_ON_POLICY_STATES:
            location.join_key("method").raise_error(
                f'must be "off-policy" for more than {_MAX_ON_POLICY_STATES} states; '
                f"the plant has {self.K0.shape[1]}"
            )
        return self
