"""The optimizer of the actor and the critic."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_BETA2 = 0.99
_EPSILON = 1e-8


class FusedAdam:
    """Torch's fused Adam kernel without `torch.optim.Optimizer`, whose first use imports torch's compiler.

    Parameters
    ----------
    network : Module
        The network whose parameters are optimized.
    beta1 : float
        The decay rate of the first moment estimate.
    """

    def __init__(self, network: nn.Module, beta1: float) -> None:
        self._beta1 = beta1
        self._parameters: list[Tensor] = list(network.parameters())
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._step_counts = [torch.zeros(()) for _ in self._parameters]

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Differentiate the scalar `loss`, and update the parameters in place."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        with torch.no_grad():
            adam(
                params=self._parameters,
                grads=gradients,
                exp_avgs=self._first_moments,
                exp_avg_sqs=self._second_moments,
                max_exp_avg_sqs=[],
                state_steps=self._step_counts,
                fused=True,
                amsgrad=False,
                beta1=self._beta1,
                beta2=_BETA2,
                lr=learning_rate,
                weight_decay=0.0,
                eps=_EPSILON,
                maximize=False,
            )
