"""TD3 (Fujimoto et al., 2018) on Pendulum, in one file, with a value-aware model.

Without the six lines that end in `# Model`, it is the plain agent.
"""

import copy

import gymnasium
import torch
from torch import Tensor, nn

from vaml import ModelReplay  # Model

GAMMA, TAU, BATCH, RANDOM_STEPS = 0.98, 0.005, 128, 100


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Critic(nn.Module):
    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.twins = nn.ModuleList(mlp(states + actions, 1) for _ in range(2))

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([q(torch.cat([states, actions], 1)) for q in self.twins], 1)


class TD3:
    """Its actions lie in [-1, 1]."""

    def __init__(self, states: int, actions: int) -> None:
        self.actor, self.critic = mlp(states, actions).append(nn.Tanh()), Critic(states, actions)
        self.online = nn.ModuleList([self.actor, self.critic])
        self.targets = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizers = [torch.optim.Adam(x.parameters(), 1e-3, fused=True) for x in self.online]
        self.updates = 0

    def update(
        self, states: Tensor, actions: Tensor, rewards: Tensor, following: Tensor, ended: Tensor
    ) -> None:
        target_actor, target_critic = self.targets
        noise = (0.2 * torch.randn_like(actions)).clamp(-0.5, 0.5)
        ahead = target_critic(following, (target_actor(following) + noise).clamp(-1, 1)).amin(1)
        targets = rewards + GAMMA * (1 - ended) * ahead
        descend(self.optimizers[1], (self.critic(states, actions) - targets[:, None]).square())
        self.updates += 1
        if self.updates % 2 == 0:
            descend(self.optimizers[0], -self.critic(states, self.actor(states))[:, 0])
            for old, new in zip(self.targets.parameters(), self.online.parameters(), strict=True):
                old.lerp_(new.detach(), TAU)


def descend(optimizer: torch.optim.Optimizer, losses: Tensor) -> None:
    optimizer.zero_grad()
    losses.mean().backward()
    optimizer.step()


def train(steps: int = 1600, seed: int = 31) -> TD3:
    torch.manual_seed(seed)
    env, agent = gymnasium.make("Pendulum-v1"), TD3(states=3, actions=1)
    replay = [torch.zeros(steps, *shape) for shape in ([3], [1], [], [3], [])]
    model = ModelReplay(3, 1, policy=agent.actor, q=agent.critic)  # Model
    state, total = torch.tensor(env.reset(seed=seed)[0]), 0.0
    for step in range(steps):
        action = (agent.actor(state).detach() + 0.1 * torch.randn(1)).clamp(-1, 1)
        action = 2 * torch.rand(1) - 1 if step < RANDOM_STEPS else action
        observation, reward, terminated, truncated, _ = env.step(2 * action.numpy())
        row = state, action, float(reward), torch.tensor(observation), terminated
        for column, value in zip(replay, row, strict=True):
            column[step] = value
        state, total = torch.tensor(observation), total + float(reward)
        if terminated or truncated:
            print(f"{step + 1} steps: return {total:.0f}")
            state, total = torch.tensor(env.reset()[0]), 0.0
        if step >= RANDOM_STEPS:
            rows = torch.randint(step + 1, [BATCH])
            agent.update(*(column[rows] for column in replay))
            if step % 25 == 0:  # Model
                model.fit(*(column[: step + 1] for column in replay))  # Model
            for _ in range(10):  # Model
                agent.update(*model.sample(BATCH))  # Model
    return agent


if __name__ == "__main__":
    train()
