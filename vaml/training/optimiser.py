"""The optimiser that both Lightning modules use."""

import torch
from torch import nn

from vaml.networks import Network


def sparse_adam(module: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """Adam, followed by each network's group-lasso step on its inputs."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(
        parameters, learning_rate, betas=(0.9, 0.99), eps=1e-12, fused=True
    )
    networks = [
        network
        for network in module.modules()
        if isinstance(network, Network) and network.sparsity and network.first.requires_grad
    ]

    def shrink(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for network in networks:
            network.shrink(optimizer.param_groups[0]["lr"])

    optimizer.register_step_post_hook(shrink)
    return optimizer
