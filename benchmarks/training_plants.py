"""The plants of the training benchmarks. The defaults were chosen without the last three."""

QUANTIZED = {"actuator": {"quantizer": "adaptive-log"}}

PLANTS = {
    "paper": "ddpg",
    "coupled, 3 inputs": {
        "steps": 40,
        "plant": {
            "A": [[1.1, 0.3, 0], [0.3, 1.1, 0.3], [0, 0.3, 1.1]],
            "B": [[1, 0, 0], [0, 0.5, 0], [0, 0, 2]],
        },
        "channel": QUANTIZED,
    },
    "triple integrator": {
        "steps": 40,
        "clock": {"period": 0.5},
        "plant": {"time": "continuous", "A": [[0, 1, 0], [0, 0, 1], [0, 0, 0]], "B": [0, 0, 1]},
        "channel": {"actuator": {"quantizer": {"kind": "log", "rho": 0.8}}},
    },
    "two pendulums": {  # inverted, joined by a spring, each with a motor
        "steps": 40,
        "clock": {"period": 0.2},
        "plant": {
            "time": "continuous",
            "A": [[0, 1, 0, 0], [7.8, 0, 2, 0], [0, 0, 0, 1], [2, 0, 4.5, 0]],
            "B": [[0, 0], [1, 0], [0, 0], [0, 0.6]],
        },
        "channel": QUANTIZED,
    },
}
