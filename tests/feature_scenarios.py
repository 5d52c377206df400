"""Scenarios that combine outputs, estimators, setpoints, buffers, delay compensation and triggers."""

import lossyloop

MOTOR = {
    "steps": 120,
    "seed": 3,
    "clock": {"period": 0.02},
    "plant": {
        "time": "continuous",
        "A": [[0, 1], [0, -2]],
        "B": [[0], [10]],
        "x0": [0.3, 0],
        "noise": 0.001,
        "measurement_noise": 0.002,
    },
    "channel": {"sensor": {"loss": 0.2}, "actuator": {"loss": 0.2}},
    "cost": {"R": 0.01},
    "controller": {"kind": "lqr"},
}

_OUTPUT = {"plant.C": [[1, 0]]}
_STEP = {"reference": {"kind": "step", "step": 10, "value": [1]}}
_LOAD = {"disturbance": {"kind": "step", "step": 50, "value": [0.3]}}
_JITTER = {"kind": "uniform", "high": 0.06}
_LATE = {"plant.on_late": "apply"}
_DELTA = {"kind": "send-on-delta", "threshold": 0.02}

FEATURE_OVERRIDES = {
    "kalman": _OUTPUT,
    "kalman-without-acks": _OUTPUT | {"controller.acks": False},
    "kalman-reordered": _OUTPUT
    | _LATE
    | {"channel.sensor.delay": _JITTER, "channel.ack": {"loss": 0.3, "delay": _JITTER}},
    "luenberger": _OUTPUT | _STEP | {"estimator": {"kind": "luenberger", "poles": [-20, -25]}},
    "state-setpoint": {"reference": {"kind": "step", "step": 10, "value": [1, 0]}},
    "integral": _OUTPUT
    | _STEP
    | _LOAD
    | {"controller.integral": True, "plant.input_limit": {"min": -2, "max": 3}},
    "encoder": _OUTPUT | _STEP | {"channel.sensor.quantizer": {"kind": "uniform", "step": [0.01]}},
    "pid": _OUTPUT | _STEP | _LOAD | {"controller": {"kind": "pid", "kp": 4, "ki": 4, "kd": 1}},
    "pid-without-estimator": _OUTPUT
    | _STEP
    | {"controller": {"kind": "pid", "kp": 4, "ki": 4, "kd": 1}, "estimator.kind": "none"},
    "mpc": _OUTPUT
    | _STEP
    | _LOAD
    | {
        "controller": {"kind": "mpc", "integral": True, "packet_length": 3, "output_limit": {"max": 0.9}},
        "plant.input_limit": 2,
    },
    "safety-filter": {
        "controller": {"kind": "gain", "K": [-3, 1], "safety_filter": True},
        "channel.actuator.quantizer": "adaptive-log",
    },
    "setpoint-change": _OUTPUT
    | {
        "reference": {"kind": "constant", "value": [0.5]},
        "change": [{"step": 40, "key": "reference.value", "value": [-0.5]}],
    },
    "sine": _OUTPUT | {"reference": {"kind": "sine", "amplitude": 0.5, "period": 2}},
    "buffer": {"controller.packet_length": 4, "channel.actuator.quantizer": {"kind": "log", "rho": 0.8}},
    "buffer-kalman": _OUTPUT
    | _STEP
    | _LATE
    | {"controller.packet_length": 3, "channel.actuator.delay": _JITTER},
    "buffer-change": {"change": [{"step": 40, "key": "controller.packet_length", "value": 3}]},
    "buffer-aqc": {"controller": {"kind": "aqc", "packet_length": 3}},
    "buffer-aqc-rls": {"controller": {"kind": "aqc-rls", "packet_length": 3}},
    "delay-compensation": _LATE | {"controller.compensate_delay": True, "channel.actuator.delay": 0.05},
    "delay-compensation-kalman": _OUTPUT
    | _LATE
    | {"controller.compensate_delay": True, "channel.actuator.delay": 0.03, "channel.sensor.delay": 0.04},
    "sensor-trigger": _OUTPUT | _STEP | {"channel.sensor.trigger": _DELTA},
    "model-based-trigger": _OUTPUT | _STEP | {"channel.sensor.trigger": _DELTA | {"kind": "model-based"}},
    "actuator-trigger": _OUTPUT
    | _STEP
    | {"channel.actuator.trigger": {"kind": "relative", "threshold": 0.2}},
    "state-triggers": {"channel.sensor.trigger": _DELTA, "channel.actuator.trigger": _DELTA},
}


def load_feature_scenario(name, overrides=None):
    return lossyloop.Scenario.load(MOTOR, FEATURE_OVERRIDES[name] | (overrides or {}))
