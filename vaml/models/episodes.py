"""Episodes as an encoder sees them."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Discrete

from vaml.data import Episodes, Replay
from vaml.models.encoders import Encoder
from vaml.spaces import Codec


def with_history(episodes: Episodes, history: int) -> Episodes:
    """The same steps, observing rows of a `Window`. A log without actions remembers none."""
    if history == 1:
        return episodes
    acted = episodes
    if episodes.actions is None:
        acted = replace(episodes, actions=np.zeros(len(episodes), int), action_space=Discrete(1))
    observations, actions = map(Codec, acted.spaces())  # type: ignore[arg-type]
    seen = encoded(acted, Encoder(observations, actions, history), actions)
    return replace(seen, actions=episodes.actions, action_space=episodes.action_space)


@torch.no_grad()
def encoded(episodes: Episodes, encoder: Encoder, actions: Codec) -> Episodes:
    """The same steps, observing the encoder's states."""
    replay, count = Replay(encoder.observations, actions, encoder.window.length), len(episodes)
    replay.add_episodes(replace(episodes, has_next=None), count)  # type: ignore[arg-type]
    steps = encoder.in_turn(replay.in_pieces(torch.arange(count)))
    now, then = map(encoder.states.decode, (steps.states, steps.next_states))
    names = None if encoder.latent else encoder.window.names(episodes.state_names)
    return replace(
        episodes,
        observations=now,
        next_observations=then,
        observation_space=encoder.states.space,
        labels=None,
        state_names=names,
    )
