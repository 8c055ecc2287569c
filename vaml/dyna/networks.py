"""The networks of an off-policy Stable-Baselines3 agent, as a model needs them."""

from typing import Any

import torch
from torch import Tensor, nn


class CriticValue(nn.Module):
    """V(x), `[N, 1]`: max Q(x, ·) for DQN, and otherwise the first target critic at π(x)."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: Any) -> Tensor:
        if hasattr(self.policy, "q_net"):
            return self.policy.q_net(observations).amax(-1, keepdim=True)
        # The critic's own forward stops gradients at a shared extractor, and runs every network.
        critic, actions = self.policy.critic_target, self.policy(observations, deterministic=True)
        features = critic.extract_features(observations, critic.features_extractor)
        return critic.q_networks[0](torch.cat([features, actions], -1)).mean(-1, keepdim=True)


def input_weights(policy: Any) -> list[Tensor]:
    """The first layer `[inputs, width]` of each network that learns. Observations come first."""
    networks = (
        [policy.q_net] if hasattr(policy, "q_net") else [policy.actor, *policy.critic.q_networks]
    )
    layers = (next(x for x in net.modules() if isinstance(x, nn.Linear)) for net in networks)
    return [layer.weight.data.T for layer in layers]
