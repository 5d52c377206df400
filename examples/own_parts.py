"""A plant, a controller and a loss model of one's own. Run them with `lossyloop run own_parts.toml`."""

import math


class Tank:
    states, inputs = 1, 1

    def __init__(self, drain=0.5):
        self.drain = drain

    def derivative(self, x, u):
        return [u[0] - self.drain * math.tanh(x[0])]


class PI:
    def __init__(self, kp, ki):
        self.kp, self.ki, self.total = kp, ki, 0.0

    def act(self, k, x):
        self.total += x[0]
        return [-self.kp * x[0] - self.ki * self.total]


class RushHour:
    def lost(self, k, rng):
        return rng.random() < (0.6 if k % 100 >= 50 else 0.05)
