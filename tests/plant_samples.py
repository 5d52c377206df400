"""Users' plants and controllers for the tests of plant_node."""

import math

import numpy as np


class Constant:
    def __init__(self, value=0.0):
        self.value = value

    def act(self, k, x):
        return self.value


class HardSpring:
    states, inputs = 2, 1

    def __init__(self, hardness=60.0, damping=0.2):
        self.hardness, self.damping = hardness, damping

    def derivative(self, x, u):
        return [x[1], -2 * x[0] - self.hardness * x[0] ** 3 - self.damping * x[1] + u[0]]


class StirredTank:
    """An exothermic reactor in kelvin, which raises an error at 0 K and below."""

    states, inputs = 2, 1

    def derivative(self, x, u):
        if x[1] <= 0:
            raise ValueError("the temperature must be positive")
        rate = 7.2e10 * math.exp(-8750 / x[1]) * x[0]
        return [1 - x[0] - rate, 350 - x[1] + 209 * rate + 2.09 * (u[0] - x[1])]


class ShiftedTank(StirredTank):
    def derivative(self, x, u):
        return super().derivative([x[0] + 0.877, x[1] + 324.5], [u[0] + 300])


class Boom:
    """A link under gravity, with its angle measured from the horizontal."""

    states, inputs = 2, 1

    def __init__(self, weight=6.0):
        self.weight = weight

    def derivative(self, x, u):
        return [x[1], -self.weight * math.cos(x[0]) - 0.3 * x[1] + 2 * u[0]]


class BoomWithHeightSensor(Boom):
    outputs = 1

    def output(self, x):
        return [1 + math.sin(x[0])]


class FanMotor:
    """A DC motor with quadratic drag, whose L/R is `inductance` / 2 seconds."""

    states, inputs = 2, 1

    def __init__(self, inductance=1e-6):
        self.inductance = inductance

    def derivative(self, x, u):
        speed, current = x
        return [
            500 * current - 0.02 * speed * abs(speed),
            (u[0] - 2 * current - 0.05 * speed) / self.inductance,
        ]


class RandomNetwork:
    """A bounded system with time constants from 1 to 1 / `stiffness`, and states of size `scale`."""

    states, inputs = 3, 1

    def __init__(self, index, stiffness, scale):
        rng = np.random.default_rng(index)
        self.weights, self.gains = 4 * rng.normal(size=(3, 3)), rng.normal(size=3)
        self.rates, self.scale = np.geomspace(1, stiffness, 3), np.array(scale)

    def derivative(self, x, u):
        z = x / self.scale
        return self.scale * self.rates * (np.sin(self.weights @ z / 2) - z - z**3 + self.gains * u[0])


class Forced:
    """Its first state is the time, so the rate of the second does not depend on the second."""

    states, inputs = 2, 1

    def derivative(self, x, u):
        return [1.0, math.cos(300 * x[0])]


class DryFriction:
    states, inputs = 2, 1

    def derivative(self, x, u):
        return [x[1], u[0] - 2 * np.sign(x[1])]


class Orifice:
    """A tank that empties in finite time. Unless `clamped`, it is undefined below that level."""

    states, inputs = 1, 1

    def __init__(self, clamped=False):
        self.clamped = clamped

    def derivative(self, x, u):
        return u[0] - math.sqrt(max(x[0], 0) if self.clamped else x[0])


class Singular:
    states, inputs = 1, 1

    def derivative(self, x, u):
        return 1 / (1 - x[0])


class Escaping:
    states, inputs = 1, 1

    def __init__(self, exponential=False):
        self.exponential = exponential

    def derivative(self, x, u):
        return math.exp(x[0]) if self.exponential else x[0] ** 2


class CallCounter:
    """Counts its calls as time, and has a load after `load_call` of them."""

    states, inputs = 1, 1

    def __init__(self, load_call):
        self.load_call, self.call_count = load_call, 0

    def derivative(self, x, u):
        self.call_count += 1
        return u[0] - x[0] + (1 if self.call_count > self.load_call else 0)


class StepCounter:
    states, inputs = 1, 1

    def __init__(self):
        self.k = 0

    def step(self, x, u):
        self.k += 1
        return 0.5 * x[0] + u[0] + self.k


class Logistic:
    states, inputs = 1, 1

    def step(self, x, u):
        return 3.5 * x[0] * (1 - x[0]) + u[0]


class Levitator:
    """An electrostatic plate at a gap of micrometres, in SI units."""

    states, inputs = 2, 1

    def derivative(self, x, u):
        return [x[1], 9.81 - 1e-12 * u[0] / x[0] ** 2]


class ConfigurableResult:
    states, inputs = 2, 1

    def __init__(self, result, tolerance=None):
        self.result = None if result == "None" else result

    def derivative(self, x, u):
        return self.result


class LinearMotor:
    states, inputs, outputs = 2, 1, 1

    def derivative(self, x, u):
        return [x[1], -2 * x[1] + 10 * u[0]]

    def output(self, x):
        return 3 * x[0]
