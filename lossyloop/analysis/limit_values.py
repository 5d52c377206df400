"""The reported values of the stability limits."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class LimitValues:
    """The limits of one plant mode, or their worst values over all modes. None means not applicable.

    Attributes
    ----------
    critical_loss : float or None
        The rate of independent command losses from which no controller with the scenario's packet length is
        mean-square stable.
    estimation_critical_loss : float or None
        The rate of independent sensor losses below which a Kalman filter has a bounded mean-square error.
    estimation_error_bound : float or None
        An upper bound on the trace of the Kalman filter's mean predicted covariance.
    burst_growth : float or None
        The probability that a long burst continues, times ρ(A)². At 1 or above, the loop is not
        mean-square stable.
    widest_sector : float or None
        The largest sector bound δ of a logarithmic quantizer that allows quadratic mean-square stability.
    mismatch : float or None
        The relative violation of AQC's matching condition; 0 if the condition holds.
    paper_bound, paper_bound_at_gamma : float or None
        Wafi and Siami's sufficient bound (2.12) on the loss rate, as γ → 1 and at `controller.gamma`.
    deadbeat_limit, gain_limit : float or None
        The lowest Bernoulli loss rate at which AQC's target gain, or the scenario's linear controller, is
        not mean-square stable.
    mean_square_radius : float or None
        The asymptotic growth factor of E‖x‖² per step under the scenario's linear controller.
    expected_cost : float or None
        The exact mean cost per step in the steady state.
    expected_cost_bound : float or None
        An upper bound on that cost, where a Kalman gain varies with the sensor link's losses.
    bounds : dict of str to str
        "lower" or "upper", for each limit whose value is only such a bound.
    not_applicable : dict of str to str
        The reason for each limit that is None.
    """

    critical_loss: float | None
    estimation_critical_loss: float | None
    estimation_error_bound: float | None
    burst_growth: float | None
    widest_sector: float | None
    mismatch: float | None
    paper_bound: float | None
    paper_bound_at_gamma: float | None
    deadbeat_limit: float | None
    gain_limit: float | None
    mean_square_radius: float | None
    expected_cost: float | None
    expected_cost_bound: float | None
    bounds: dict[str, str]
    not_applicable: dict[str, str]

    @property
    def matching(self) -> bool | None:
        """Whether A − A_s lies in the range of B, which AQC's stability proof requires."""
        return None if self.mismatch is None else self.mismatch == 0

    @property
    def mean_square_stable(self) -> bool | None:
        """Whether `mean_square_radius` is below 1."""
        return None if self.mean_square_radius is None else self.mean_square_radius < 1

    def as_dict(self) -> dict[str, Any]:
        """Return the limits as JSON-compatible values."""
        names = (*LIMIT_NAMES, "matching", "mean_square_stable", "bounds", "not_applicable")
        return {name: getattr(self, name) for name in names}


LIMIT_NAMES = tuple(
    field.name for field in fields(LimitValues) if field.name not in ("bounds", "not_applicable")
)
