"""The batch reactor with input limits, for lossyloop's `mpc` and for do-mpc."""

import warnings

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.signal import cont2discrete

PERIOD, HORIZON, INPUT_LIMIT = 0.05, 20, 1.0
_A = [
    [1.38, -0.2077, 6.715, -5.676],
    [-0.5814, -4.29, 0, 0.675],
    [1.067, 4.273, -6.654, 5.893],
    [0.048, 4.273, 1.343, -2.104],
]
_B = [[0, 0], [5.679, 0], [1.136, -3.146], [1.136, 0]]
A, B, *_ = cont2discrete((np.array(_A), np.array(_B), np.eye(4), np.zeros((4, 2))), PERIOD)
Q, R = np.eye(4), 0.1 * np.eye(2)

# Regular kicks keep the limits active throughout a long run.
REACTOR = {
    "steps": 60,
    "clock": {"period": PERIOD},
    "plant": {
        "A": A,
        "B": B,
        "x0": [1, 0, 0, 0],
        "input_limit": INPUT_LIMIT,
        "kicks": {"every": 10, "size": 0.3},
    },
    "cost": {"Q": Q, "R": R},
    "controller": {"kind": "mpc", "horizon": HORIZON},
}


def build_do_mpc(**ipopt_options):
    """Return do-mpc's controller for the same problem."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its optional features
        import casadi
        import do_mpc

    casadi.GlobalOptions.setNumpyMode(-1)  # the mode that do-mpc is written for
    model = do_mpc.model.Model("discrete")
    x, u = model.set_variable("_x", "x", (4, 1)), model.set_variable("_u", "u", (2, 1))
    model.set_rhs("x", A @ x + B @ u)
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = HORIZON, PERIOD
    mpc.settings.supress_ipopt_output()
    mpc.settings.nlpsol_opts |= {f"ipopt.{name}": value for name, value in ipopt_options.items()}
    mpc.set_objective(mterm=x.T @ solve_discrete_are(A, B, Q, R) @ x, lterm=x.T @ Q @ x + u.T @ R @ u)
    mpc.set_rterm(u=np.zeros(2))
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -INPUT_LIMIT, INPUT_LIMIT
    mpc.setup()
    mpc.x0 = np.zeros(4)
    mpc.set_initial_guess()
    return mpc
