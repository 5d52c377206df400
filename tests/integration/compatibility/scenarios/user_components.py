"""The classes of user-classes.toml, written to the interface of release 0.1.0."""

import math


class Tank:
    states, inputs = 1, 1

    def __init__(self, drain):
        self.drain = drain

    def derivative(self, x, u):
        return [u[0] - self.drain * math.tanh(x[0])]


class AdaptiveGain:
    def __init__(self, gain, start):
        self.gain = gain + 0.01 * start

    def act(self, k, x):
        return [-self.gain * x[0] + 0.1 * math.sin(k)]

    def learn(self, x, applied, x_next):
        self.gain += 0.01 * abs(x_next[0] - x[0] - 0.1 * applied[0])


class PeriodicLoss:
    def __init__(self, probability):
        self.probability = probability

    def lost(self, k, rng):
        return rng.random() < (self.probability if k % 40 >= 20 else 0.05)
