"""The model and the noise levels that a scenario's Kalman filter assumes."""

from dataclasses import replace

import numpy as np

from node_core.batch_math import Array
from node_core.config.estimator_config import KalmanConfig
from node_core.config.loader import validate_config
from node_core.config.plant_config import MEASUREMENT_NOISE, PROCESS_NOISE, compute_noise_covariance
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.estimation.kalman_filter import KalmanFilter
from node_core.model import Model
from node_core.quantizers import UniformQuantizer, build_quantizer

# A filter that assumes no noise at all stops using measurements, so absent noise gets these variances.
_NOISELESS_VARIANCE = 1e-12  # of each output, if there is no noise of either kind
_MIN_MEASUREMENT_RATIO = 1e-9  # of the largest variance that noise gives an output in one step
_DEFAULT_PROCESS_RATIO = 1e-2  # of the measurement's variance, as seen at the outputs


def check_detectable(model: Model) -> None:
    """Raise `BadInput` if a mode neither decays nor shows in the outputs."""
    eigenvalue = _find_undetectable_mode(model)
    if eigenvalue is not None:
        raise BadInput(
            f"plant.C is not detectable: the mode with eigenvalue {eigenvalue:.4g} is not observable"
        )


def design_kalman_filter(config: KalmanConfig, context: RunContext, model: Model) -> KalmanFilter:
    """Construct the filter for a table that need not be validated yet.

    If the filter estimates a load, its state is (x, load), and its `model` is augmented accordingly.
    """
    model.require_matrices('estimator.kind="kalman"')
    check_detectable(model)
    config = validate_config(config, context.get_location("estimator"), model.dimensions)
    W, V = _choose_covariances(config, context, model)
    controller = context.config.controller
    requires_load = config.disturbance_noise is not None or bool(controller and controller.cancels_load)
    if not (requires_load or (controller and controller.has_integral_action)):
        return KalmanFilter(model, W, V, config.P0)
    augmented = _add_load_states(model)
    if _find_undetectable_mode(augmented) is not None:
        if requires_load:
            raise BadInput(
                f"the estimator cannot tell a constant load on the {model.m} input(s) from the {model.p} "
                "output(s); remove estimator.disturbance_noise or controller.integral, or add outputs "
                "to plant.C"
            )
        return KalmanFilter(model, W, V, config.P0)

    from scipy.linalg import block_diag

    # By default the load moves the state as much as the process noise does.
    input_effect = np.maximum(np.square(model.discretize_model().B).sum(axis=0), np.finfo(float).tiny)
    drift = np.trace(W) / input_effect if config.disturbance_noise is None else config.disturbance_noise**2
    initial = np.trace(config.P0) / model.n * np.eye(model.m)
    return KalmanFilter(augmented, block_diag(W, np.diag(drift)), V, block_diag(config.P0, initial))


def _choose_covariances(config: KalmanConfig, context: RunContext, model: Model) -> tuple[Array, Array]:
    plant, C = context.config.plant, model.output_matrix
    process, measurement = config.noise, config.measurement_noise
    if process is None:
        process = PROCESS_NOISE.validate_value(
            plant.noise, context.get_location("plant.noise"), model.dimensions
        )
    quantization = np.zeros(model.p)
    if measurement is None:
        location = context.get_location("plant.measurement_noise")
        measurement = MEASUREMENT_NOISE.validate_value(plant.measurement_noise, location, model.dimensions)
        quantizer = build_quantizer(context.config.channel.sensor.quantizer)
        quantizer.bind_signal(model.p, None, "channel.sensor.quantizer")
        if isinstance(quantizer, UniformQuantizer):
            quantization += quantizer.step**2 / 12
    W, V = compute_noise_covariance(process), compute_noise_covariance(measurement) + np.diag(quantization)
    output_gain = np.linalg.norm(C, 2) ** 2 or 1.0
    if not (W.any() or V.any()):
        V = _NOISELESS_VARIANCE * np.eye(model.p)
        W = _NOISELESS_VARIANCE / output_gain * np.eye(model.n)
    elif config.noise is None and not W.any():
        W = _DEFAULT_PROCESS_RATIO * np.diag(V).mean() / output_gain * np.eye(model.n)
    floor = _MIN_MEASUREMENT_RATIO * max(output_gain * W.max(), V.max())
    if np.linalg.eigvalsh(V)[0] <= np.finfo(float).eps * V.max():
        V = V + floor * np.eye(model.p)
    return W, V


def _add_load_states(model: Model) -> Model:
    n, m = model.n, model.m
    persistence = np.zeros((m, m)) if model.continuous else np.eye(m)
    return replace(
        model,
        A=np.block([[model.A, model.B], [np.zeros((m, n)), persistence]]),
        B=np.vstack([model.B, np.zeros((m, m))]),
        Q=np.pad(model.Q, (0, m)),
        C=np.hstack([model.output_matrix, np.zeros((model.p, m))]),
        operating_point=None,
    )


def _find_undetectable_mode(model: Model) -> complex | None:
    return replace(model, A=model.A.T, B=model.output_matrix.T).find_unstabilizable_mode()
