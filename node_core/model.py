"""The linear model of a plant with the weights of its cost, from which controllers are designed."""

from dataclasses import dataclass, replace

import numpy as np

from node_core.batch_math import Array
from node_core.errors import BadInput

_RANK_TOLERANCE = 1e-12
_MAX_PLAIN_DOUBLINGS = 12  # each one doubles the rounding error of the slow modes
_TAYLOR_DEGREE = 18  # enough for a matrix of norm 1


@dataclass(frozen=True)
class OperatingPoint:
    """An equilibrium: the state x, the input u that holds it, and its output y, as vectors."""

    x: Array
    u: Array
    y: Array


@dataclass(frozen=True)
class InputLimits:
    """The range of each input. An end is infinite where there is no limit."""

    lower: Array
    upper: Array

    def clip_input(self, u: Array) -> Array:
        """Return `u` within the limits."""
        return np.minimum(np.maximum(u, self.lower), self.upper)

    def subtract_offset(self, offset: Array) -> "InputLimits":
        """Return the limits of u − `offset`."""
        return InputLimits(self.lower - offset, self.upper - offset)


@dataclass(frozen=True)
class Model:
    """x⁺ = Ax + Bu, or ẋ = Ax + Bu, with y = Cx and the running cost xᵀQx + uᵀRu.

    x, u and y are deviations from the operating point.

    Attributes
    ----------
    A, B, Q, R
        Of shapes (n, n), (n, m), (n, n) and (m, m). B is zero if the scenario gives no model.
    continuous
        Whether the matrices are in continuous time.
    period
        The sampling period in seconds.
    C
        Of shape (p, n), or None if the whole state is measured.
    operating_point
        None stands for the origin.
    input_limits
        The actuator's limits, as physical values. None if it has none.
    missing_reason
        Why A and B are zero, if a user's plant was not linearized.
        It completes the sentence "lqr needs a model: ".
    """

    A: Array
    B: Array
    Q: Array
    R: Array
    continuous: bool
    period: float
    C: Array | None = None
    operating_point: OperatingPoint | None = None
    input_limits: InputLimits | None = None
    missing_reason: str = ""

    @property
    def n(self) -> int:
        """The number of states."""
        return self.B.shape[0]

    @property
    def m(self) -> int:
        """The number of inputs."""
        return self.B.shape[1]

    @property
    def p(self) -> int:
        """The number of outputs."""
        return self.n if self.C is None else len(self.C)

    @property
    def dimensions(self) -> dict[str, int]:
        """The sizes by the symbols that configuration fields use."""
        return {"n": self.n, "m": self.m, "p": self.p}

    @property
    def output_matrix(self) -> Array:
        """C, or the identity if the whole state is measured."""
        return np.eye(self.n) if self.C is None else self.C

    @property
    def equilibrium(self) -> OperatingPoint:
        """The operating point, or the origin."""
        return self.operating_point or OperatingPoint(np.zeros(self.n), np.zeros(self.m), np.zeros(self.p))

    @property
    def input_deviation_limits(self) -> InputLimits | None:
        """The actuator's limits, as deviations from the operating point."""
        return self.input_limits and self.input_limits.subtract_offset(self.equilibrium.u)

    def compute_running_cost(self, x: Array, u: Array) -> Array:
        """Return xᵀQx + uᵀRu for each run."""
        return np.vecdot(x, np.matvec(self.Q, x)) + np.vecdot(u, np.matvec(self.R, u))

    def compute_zoh_matrices(self, duration: float | None = None) -> tuple[Array, Array]:
        """Compute the exact transition and cost under a zero-order hold.

        Parameters
        ----------
        duration
            The seconds for which the input is held. The default is one period.

        Returns
        -------
        F, W
            With z = (x, u), the next state is Fz and the cost is zᵀWz.
        """
        n, size = self.n, self.n + self.m
        F: Array = np.hstack([self.A, self.B])
        W: Array = np.zeros((size, size))
        W[:n, :n], W[n:, n:] = self.Q, self.R
        if not self.continuous:
            return F, W
        from scipy.linalg import expm

        # Van Loan's block exponential contains e^(−Aᵀh), which overflows for a fast stable mode. So it
        # is computed for a short interval, which is then doubled until it equals the duration.
        duration = self.period if duration is None else duration
        G = np.vstack([F, np.zeros((self.m, size))])
        doubling_count = int(np.ceil(np.log2(max(np.linalg.norm(G, 1) * duration, 1.0))))
        scale = np.abs(W).max() or 1.0
        h = duration / 2.0**doubling_count
        E = expm(np.block([[-G.T, W / scale], [np.zeros_like(G), G]]) * h)
        F, W = E[size:, size:], E[size:, size:].T @ E[:size, size:] * scale
        with np.errstate(all="ignore"):
            if doubling_count <= _MAX_PLAIN_DOUBLINGS:
                for _ in range(doubling_count):
                    F, W = F @ F, W + F.T @ W @ F
            else:
                F, W = _double_stiff_interval(G * h, W, doubling_count)
        if not (np.isfinite(F).all() and np.isfinite(W).all()):
            raise BadInput(
                f"clock.period is too long for this plant: the matrix exponential overflows at {duration:g} s"
            )
        return np.ascontiguousarray(F[:n]), (W + W.T) / 2

    def discretize_model(self) -> "Model":
        """Return the exact discrete model at the period, without the cost's cross term."""
        if not self.continuous:
            return self
        n = self.n
        F, W = self.compute_zoh_matrices()
        A, B, Q, R = (np.ascontiguousarray(block) for block in (F[:, :n], F[:, n:], W[:n, :n], W[n:, n:]))
        return replace(self, A=A, B=B, Q=Q, R=R, continuous=False)

    def require_matrices(self, purpose: str) -> None:
        """Raise `BadInput`, naming the `purpose`, if the scenario gives no A and B."""
        if not self.B.any():
            reason = self.missing_reason or "give A and B under [plant] or [controller]"
            raise BadInput(f"{purpose} needs a model: {reason}")

    def check_stabilizable(self, key_path: str) -> None:
        """Raise `BadInput`, naming the `key_path`, if a mode fails the Popov–Belevitch–Hautus test."""
        eigenvalue = self.find_unstabilizable_mode()
        if eigenvalue is not None:
            raise BadInput(
                f"{key_path} cannot be stabilized: the mode with eigenvalue {eigenvalue:.4g} "
                "is not controllable"
            )

    def find_unstabilizable_mode(self) -> complex | None:
        """Return the eigenvalue of a mode that neither decays nor is controllable, if there is one."""
        unit_inputs = self.B / np.maximum(np.linalg.norm(self.B, axis=0), np.finfo(float).tiny)
        eigenvalues = np.linalg.eigvals(self.A)
        if self.continuous:
            not_decaying = eigenvalues.real >= -_RANK_TOLERANCE
        else:
            not_decaying = np.abs(eigenvalues) >= 1 - _RANK_TOLERANCE
        for value in np.unique(eigenvalues[not_decaying & (eigenvalues.imag >= 0)]):
            pencil = np.hstack([(self.A - value * np.eye(self.n)) / max(1.0, abs(value)), unit_inputs])
            if np.linalg.svd(pencil, compute_uv=False)[-1] < _RANK_TOLERANCE:
                return value if value.imag else value.real
        return None


def _double_stiff_interval(exponent: Array, W: Array, doubling_count: int) -> tuple[Array, Array]:
    """Return the transition e^exponent and the cost W of a short interval, after doubling the interval.

    A slow mode moves less in that interval than the rounding error of 1, so this works with F − I.
    """
    identity = np.eye(len(exponent))
    increment = np.zeros_like(exponent)
    for order in range(_TAYLOR_DEGREE, 0, -1):
        increment = exponent @ (identity + increment) / order
    for _ in range(doubling_count):
        F = identity + increment
        increment, W = 2 * increment + increment @ increment, W + F.T @ W @ F
    return identity + increment, W
