"""The quadratic program of model predictive control, condensed around the optimal unconstrained law.

The inputs are u(i) = −K·e(i) + c(i), where e is the state's deviation from its target and K is the LQR
gain. With the Riccati solution as the terminal cost, the cost is then Σ c(i)ᵀ(R + BᵀPB)c(i) plus terms
that are linear in c. So the Hessian is well conditioned however unstable the plant is, and no solver is
needed while the unconstrained optimum meets the limits.
"""

import numpy as np

from controller_node.synthesis.riccati import compute_sampled_lqr_matrices, solve_sampled_lqr
from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.model import InputLimits, Model

# A violation of an output limit costs this many times as much as moving the output by the same amount.
_VIOLATION_WEIGHT = 1e8
_PRIMAL_TOLERANCE = 1e-10
_NO_LIMIT = 1e30  # DAQP's infinity


class CondensedProblem:
    """Finds the inputs over the horizon for one state at a time. No solution depends on an earlier one.

    Parameters
    ----------
    horizon
        The number of inputs.
    output_limits
        Soft limits on y(1) to y(horizon), as deviations from the operating point, or None.

    Attributes
    ----------
    K
        The unconstrained gain, of shape (m, n).
    """

    def __init__(self, model: Model, horizon: int, output_limits: InputLimits | None) -> None:
        import daqp

        A, B, _, R, _ = compute_sampled_lqr_matrices(model)
        self._P, self.K = solve_sampled_lqr(model)
        self._B, self._closed_loop, self._horizon = B, A - B @ self.K, horizon
        self._hessian = R + B.T @ self._P @ B
        try:
            whitening = np.linalg.inv(np.linalg.cholesky(self._hessian)).T
        except np.linalg.LinAlgError:
            raise BadInput('controller.kind="mpc" needs a positive definite cost.R for this plant') from None
        self._input_count = horizon * model.m
        self._C = model.output_matrix if output_limits else np.zeros((0, model.n))
        unlimited = InputLimits(np.full(model.m, -np.inf), np.full(model.m, np.inf))
        self._input_limits = model.input_deviation_limits or unlimited
        self._output_limits = output_limits or InputLimits(np.zeros(0), np.zeros(0))

        corrections = np.kron(np.eye(horizon), whitening).reshape(horizon, model.m, -1)
        self._state_response = self._predict_response(np.eye(model.n), np.zeros((horizon, model.m, 1)))
        response = self._predict_response(np.zeros((model.n, self._input_count)), corrections)
        self.set_targets(np.zeros((horizon + 1, model.n)), np.zeros((horizon, model.m)))
        self._rows = np.flatnonzero(np.isfinite(self._lower) | np.isfinite(self._upper))
        self._correction_map = response[: self._input_count]
        constraints = self._add_slack_columns(response)
        self._row_scale = 1 / np.linalg.norm(constraints, axis=1)
        self._inactive = np.zeros(len(self._rows), dtype=np.intc)
        self._solver = daqp.Model()
        if len(self._rows):
            size, bounds = constraints.shape[1], np.ones(len(self._rows))
            rows = constraints * self._row_scale[:, None]
            self._solver.setup(np.eye(size), np.zeros(size), rows, bounds, -bounds, self._inactive)
            self._solver.settings = {"primal_tol": _PRIMAL_TOLERANCE}

    def set_targets(self, states: Array, inputs: Array) -> None:
        """Set the target's states from step 0 to the horizon, and its inputs, one in each row."""
        drift = (states[:-1] - states[1:])[:, :, None]  # what the moving target adds to e in each step
        corrections = np.zeros((self._horizon, self._B.shape[1], 1))
        costate = np.zeros_like(drift[0])
        for index in reversed(range(self._horizon if drift.any() else 0)):
            costate = self._P @ drift[index] + costate
            corrections[index] = -np.linalg.solve(self._hessian, self._B.T @ costate)
            costate = self._closed_loop.T @ costate
        self._offset = self._predict_response(np.zeros_like(costate), corrections, drift)[:, 0]
        outputs, input_limits, output_limits = states[1:] @ self._C.T, self._input_limits, self._output_limits
        self._lower = np.append(input_limits.lower - inputs, output_limits.lower - outputs)
        self._upper = np.append(input_limits.upper - inputs, output_limits.upper - outputs)

    def solve_inputs(self, error: Array, load: Array | None) -> tuple[Array, list[int]]:
        """Return each run's inputs as deviations from the feedforward.

        Parameters
        ----------
        error
            e(0), of shape (batch, n).
        load
            What the feedforward adds to the target's input in each run, of shape (batch or 1, m), or None.

        Returns
        -------
        inputs
            Of shape (batch, horizon · m).
        failed_runs
            The rows in which the solver failed. They hold the unconstrained inputs, clipped to the limits.
        """
        count = self._input_count
        response = np.matvec(self._state_response, error) + self._offset
        inputs, failed_runs = response[:, :count], []
        lowest, highest = self._lower[None], self._upper[None]
        if load is not None:
            shift = np.zeros((len(load), len(self._lower)))
            shift[:, :count] = np.tile(load, self._horizon)
            lowest, highest = lowest - shift, highest - shift
        lower, upper = lowest - response, highest - response
        for run in np.flatnonzero(((lower > 0) | (upper < 0)).any(axis=1)).tolist():
            self._solver.update(
                bupper=np.minimum(upper[run, self._rows] * self._row_scale, _NO_LIMIT),
                blower=np.maximum(lower[run, self._rows] * self._row_scale, -_NO_LIMIT),
                sense=self._inactive,
            )
            solution, _, exit_flag, _ = self._solver.solve()
            if exit_flag > 0:
                inputs[run] += self._correction_map @ solution[:count]
            else:
                failed_runs.append(run)
        return np.minimum(np.maximum(inputs, lowest[:, :count]), highest[:, :count]), failed_runs

    def _predict_response(self, error: Array, corrections: Array, drift: Array | None = None) -> Array:
        """Return the rows of all inputs and then all outputs, for each column of the arguments."""
        inputs, outputs = [], []
        for index in range(self._horizon):
            inputs.append(corrections[index] - self.K @ error)
            error = self._closed_loop @ error + self._B @ corrections[index]
            if drift is not None:
                error = error + drift[index]
            outputs.append(self._C @ error)
        return np.vstack(inputs + outputs)

    def _add_slack_columns(self, response: Array) -> Array:
        """Return the limited rows of `response`, with a variable of its own for each output row."""
        sensitivity = np.linalg.norm(response[self._input_count :], axis=1).reshape(self._horizon, -1)
        largest = sensitivity.max(axis=0)
        slack_scale = np.tile(np.where(largest > 0, largest, 1.0), self._horizon) / np.sqrt(_VIOLATION_WEIGHT)
        output_rows = self._rows[self._rows >= self._input_count] - self._input_count
        slack = np.zeros((len(self._rows), len(output_rows)))
        slack[len(slack) - len(output_rows) :] = np.diag(slack_scale[output_rows])
        return np.hstack([response[self._rows], slack])
