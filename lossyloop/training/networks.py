"""Actor and critic networks. Their inputs and outputs are normalized by the task's scales."""

from abc import abstractmethod
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lossyloop.training.onnx_graph import GraphBuilder

_SMALL_WEIGHT_SCALE = 0.01  # initializes a path to nearly zero output
_MIN_SQUARED_STATE_MAGNITUDE = 1e-3
_MIN_BOUND_RATIO = 1e-6  # of the bound on the other side
_MIN_COST_TO_GO = 0.01  # per squared state magnitude


def convert_to_tensor(array: NDArray[Any]) -> Tensor:
    """Convert an array to a float32 tensor."""
    return torch.from_numpy(array).float()


def _create_weights(fan_in: int, fan_out: int, generator: torch.Generator, scale: float = 1.0) -> Tensor:
    """Create a (fan_in, fan_out) parameter that is uniform within ±scale / √fan_in."""
    return nn.Parameter((2 * torch.rand(fan_in, fan_out, generator=generator) - 1) * scale / fan_in**0.5)


class ActionRange:
    """The range of each action, from −`lower_bound` to `upper_bound`. Both have the shape (m,)."""

    def __init__(self, lower_bound: Tensor, upper_bound: Tensor) -> None:
        # A bound of zero, for an operating point at a limit, cannot be divided by.
        self.lower_bound = torch.maximum(lower_bound, _MIN_BOUND_RATIO * upper_bound)
        self.upper_bound = torch.maximum(upper_bound, _MIN_BOUND_RATIO * lower_bound)
        self._is_symmetric = torch.equal(lower_bound, upper_bound)

    def clip_action(self, u: Tensor) -> Tensor:
        """Return `u` within the range."""
        return torch.clamp(u, -self.lower_bound, self.upper_bound)

    def get_bound(self, u: Tensor) -> Tensor:
        """Return the bound on the side of each entry of `u`."""
        return (
            self.upper_bound if self._is_symmetric else torch.where(u < 0, self.lower_bound, self.upper_bound)
        )

    def add_to_graph(self, graph: GraphBuilder, u: str, *, is_normalized: bool) -> str:
        """Add bound · tanh(u / bound) to an ONNX graph, or bound · tanh(u) if `u` `is_normalized`."""

        def add_saturation(value: str, bound: Tensor) -> str:
            normalized = value if is_normalized else graph.add_node("Div", value, bound)
            return graph.add_node("Mul", bound, graph.add_node("Tanh", normalized))

        if self._is_symmetric:
            return add_saturation(u, self.upper_bound)
        positive = graph.add_node("Relu", u)
        negative = graph.add_node("Sub", u, positive)
        return graph.add_node(
            "Add", add_saturation(positive, self.upper_bound), add_saturation(negative, self.lower_bound)
        )


class Actor(nn.Module):
    """A deterministic policy μ with μ(0) = 0.

    Parameters
    ----------
    action_range : ActionRange
        The range of its output.
    """

    def __init__(self, action_range: ActionRange) -> None:
        super().__init__()
        self.action_range = action_range

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Map states of shape (batch, n) to actions of shape (batch, m)."""

    @abstractmethod
    def add_to_graph(self, graph: GraphBuilder, x: str) -> str:
        """Add `forward` of the value named `x` to an ONNX graph, and return the name of its output."""

    def compute_state_magnitude(self, x: Tensor) -> Tensor:
        """Compute the factor, of shape (batch, 1), that scales the exploration noise at each state."""
        return torch.ones(len(x), 1)


class Critic(nn.Module):
    """An action-value function Q."""

    @abstractmethod
    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        """Map states of shape (batch, n) and actions of shape (batch, m) to values of shape (batch, 1)."""

    def compute_loss_scale(self, q_value: Tensor, state_magnitude: Tensor) -> Tensor | float:
        """Compute the divisor of each sample in the actor and critic losses. It has no gradient."""
        return 1.0


class ScaleFreeActor(Actor):
    """A linear path in parallel with a ReLU layer, without biases.

    Below saturation μ(cx) = cμ(x) for c > 0, so training at one state magnitude generalizes to all.
    """

    def __init__(self, n: int, action_range: ActionRange, width: int, generator: torch.Generator) -> None:
        super().__init__(action_range)
        m = len(action_range.upper_bound)
        self.linear = _create_weights(n, m, generator, _SMALL_WEIGHT_SCALE)
        self.hidden = _create_weights(n, width, generator)
        self.output = _create_weights(width, m, generator, _SMALL_WEIGHT_SCALE)

    def forward(self, x: Tensor) -> Tensor:
        """Compute μ(x), saturated by tanh."""
        u = torch.addmm(x @ self.linear, torch.relu(x @ self.hidden), self.output, alpha=1 / len(self.output))
        bound = self.action_range.get_bound(u)
        return bound * torch.tanh(u / bound)

    def add_to_graph(self, graph: GraphBuilder, x: str) -> str:
        """Add `forward` to an ONNX graph."""
        add_node = graph.add_node
        hidden = add_node("Relu", add_node("MatMul", x, self.hidden))
        u = add_node("MatMul", hidden, self.output / len(self.output))
        u = add_node("Add", add_node("MatMul", x, self.linear), u)
        return self.action_range.add_to_graph(graph, u, is_normalized=False)

    def compute_state_magnitude(self, x: Tensor) -> Tensor:
        """Compute the root mean square of each state, bounded away from 0."""
        return (x.square().mean(1, keepdim=True) + _MIN_SQUARED_STATE_MAGNITUDE).sqrt()


class ScaleFreeCritic(Critic):
    """Q = −‖φ(x, u)‖², where φ has the actor's structure. It represents any quadratic cost-to-go exactly."""

    def __init__(self, n: int, m: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.linear = nn.Parameter(0.3 * torch.eye(n + m))
        self.hidden = _create_weights(n + m, width, generator)
        self.output = _create_weights(width, n + m, generator, _SMALL_WEIGHT_SCALE)
        self.log_gain = nn.Parameter(torch.zeros(n + m))  # lets Q grow multiplicatively in each update

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        """Compute Q(x, u), which is never positive."""
        z = torch.cat((x, u), 1)
        y = torch.addmm(z @ self.linear, torch.relu(z @ self.hidden), self.output, alpha=1 / len(self.output))
        return -(y * self.log_gain.exp()).square().sum(1, keepdim=True)

    def compute_loss_scale(self, q_value: Tensor, state_magnitude: Tensor) -> Tensor:
        """Make the losses relative to |Q|, so that high-cost state directions do not dominate them."""
        return _MIN_COST_TO_GO * state_magnitude.square() - q_value.detach()


class PaperActor(Actor):
    """Wafi and Siami's actor: a tanh layer, a softmax layer and a bounded output, with μ(0) subtracted."""

    def __init__(self, n: int, action_range: ActionRange, width: int, generator: torch.Generator) -> None:
        super().__init__(action_range)
        m = len(action_range.upper_bound)
        self.tanh_weights = _create_weights(n, width, generator)
        self.tanh_bias = _create_weights(1, width, generator, n**-0.5)
        self.softmax_weights = _create_weights(width, width, generator)
        self.softmax_bias = _create_weights(1, width, generator, width**-0.5)
        self.output = _create_weights(width, m, generator)

    def forward(self, x: Tensor) -> Tensor:
        """Compute μ(x). The origin is evaluated as an additional last row of the batch."""
        y = torch.tanh(torch.addmm(self.tanh_bias, nn.functional.pad(x, (0, 0, 0, 1)), self.tanh_weights))
        y = torch.softmax(torch.addmm(self.softmax_bias, y, self.softmax_weights), 1) @ self.output
        difference = y[:-1] - y[-1]
        return self.action_range.get_bound(difference) * torch.tanh(difference)

    def add_to_graph(self, graph: GraphBuilder, x: str) -> str:
        """Add `forward` to an ONNX graph."""
        add_node = graph.add_node

        def add_layers(y: str) -> str:
            y = add_node("Tanh", add_node("Add", add_node("MatMul", y, self.tanh_weights), self.tanh_bias))
            y = add_node("Add", add_node("MatMul", y, self.softmax_weights), self.softmax_bias)
            return add_node("MatMul", add_node("Softmax", y), self.output)

        # The origin has the batch size of x, so both use the same kernels and cancel exactly at x = 0.
        difference = add_node("Sub", add_layers(x), add_layers(add_node("Sub", x, x)))
        return self.action_range.add_to_graph(graph, difference, is_normalized=True)


class PaperCritic(Critic):
    """Wafi and Siami's critic: the sum of a two-layer state path and an action path, ReLU, and an output."""

    def __init__(self, n: int, m: int, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.state_weights = _create_weights(n, 2 * width, generator)
        self.state_bias = _create_weights(1, 2 * width, generator, n**-0.5)
        self.hidden_weights = _create_weights(2 * width, width, generator)
        self.hidden_bias = _create_weights(1, width, generator, width**-0.5)
        self.action_weights = _create_weights(m, width, generator)
        self.output = _create_weights(width, 1, generator)
        self.output_bias = _create_weights(1, 1, generator, 0.0)

    def forward(self, x: Tensor, u: Tensor) -> Tensor:
        """Compute Q(x, u)."""
        y = torch.relu(torch.addmm(self.state_bias, x, self.state_weights))
        y = torch.addmm(torch.addmm(self.hidden_bias, y, self.hidden_weights), u, self.action_weights)
        return torch.addmm(self.output_bias, torch.relu(y), self.output)


NETWORK_CLASSES = {"scale-free": (ScaleFreeActor, ScaleFreeCritic), "paper": (PaperActor, PaperCritic)}
