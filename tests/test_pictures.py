"""Learning from pictures: the encoder, the replay, the files and the limits."""

from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import TINY, box, discrete, transitions

import vaml
from vaml.data import Episodes, Replay
from vaml.envs import make_env, run_episodes
from vaml.envs.play import play_and_score
from vaml.losses import Term, anchored, likelihood
from vaml.losses.anchored import LATENT_ANCHOR
from vaml.losses.objective import Objective
from vaml.models import ConvEncoder, Gaussian, MLPEncoder
from vaml.models.trunks import shifted, whitening
from vaml.optimiser import adam
from vaml.spaces import build_space, describe_space, window
from vaml.spaces.pictures import is_picture, picture_axes
from vaml.training import budget, journal
from vaml.training.saliency import saliency


def image(*shape, dtype=np.uint8):
    return spaces.Box(0, 255 if dtype is np.uint8 else 1, shape, dtype)


PICTURES = {
    "last": image(30, 26, 3),
    "first": image(3, 24, 32),
    "grey": image(25, 25),
    "stack": image(2, 9, 9, 3, dtype=np.float32),
    "flags": image(10, 10, 4, dtype=bool),
    "binary": spaces.Dict(turn=spaces.Discrete(3), board=spaces.MultiBinary((6, 6, 2))),
    "dict": spaces.Dict(a=image(24, 24, 1), b=image(7, 7, 3), v=spaces.Box(-1, 1, (2,))),
}


class Camera(gymnasium.Env):
    def __init__(self, kind="last"):
        self.observation_space, self.action_space = deepcopy(PICTURES[kind]), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


gymnasium.register("Camera-v0", Camera, max_episode_steps=10)


def steps_of(codec, count=20):
    codec.space.seed(0)
    frames = codec.encode(codec.stack([codec.space.sample() for _ in range(count + 1)]))
    return transitions(frames[:-1], torch.randint(2, (count, 1)).float(), frames[1:])


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((64, 48, 3), [0, 1, 2]),
        ((3, 64, 48), [1, 2, 0]),
        ((10, 10, 10), [0, 1, 2]),
        ((8, 8, 12), [0, 1, 2]),
        ((12, 8, 8), [1, 2, 0]),
        ((4, 84, 84, 1), [1, 2, 0, 3]),
    ],
)
def test_channels_are_found_first_or_last(shape, axes):
    assert picture_axes(shape) == axes
    assert build_space(describe_space(image(*shape))) == image(*shape)


def test_a_table_of_numbers_is_no_picture():
    assert not any(map(is_picture, [spaces.Box(-1, 1, (15, 7)), image(128), image(2, 3)]))


@pytest.mark.parametrize("kind", PICTURES)
def test_the_encoder_finds_each_frame_of_a_window(kind):
    codec = vaml.Codec(PICTURES[kind])
    data, replay = steps_of(codec), Replay(codec, discrete(2), 3)
    replay.add(data)
    encoder, rows = ConvEncoder(codec, actions=discrete(2), history=3), replay.since(2).states
    for picture in encoder.pictures:
        frames = [picture.unpack(data.states[2 - lag :][:18, picture.columns]) for lag in range(3)]
        assert picture.pack(frames[0]).equal(data.states[2:, picture.columns])
        if kind != "binary":
            torch.testing.assert_close(picture.observed(rows), torch.stack(frames))
            frames = [frames[0] - frames[1], frames[1], frames[1] - frames[2]]
        assert picture.stacked(rows).equal(torch.cat(frames, -1))


@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[] if x in ("binary", "dict") else pytest.mark.slow) for x in PICTURES],
)
def test_any_picture_trains_acts_and_simulates(kind, vaml_command):
    options = f"+env.kwargs.kind={kind} env.history={1 + len(kind) % 2} steps=20 out=run"
    vaml_command("train env.id=Camera-v0", options, TINY)
    agent = vaml.load_agent("run")
    assert isinstance(agent.world.encoder, ConvEncoder)
    assert Path("run/saliency.png").exists()
    env = vaml.ModelEnv(agent.world)
    observation, *_ = env.step(agent.act(env.reset(seed=0)[0]))
    assert PICTURES[kind].contains(observation)


def test_a_shift_moves_each_picture_and_draws_out_its_edges():
    images = torch.rand(50, 6, 7, 2)
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    crops = np.lib.stride_tricks.sliding_window_view(padded, (6, 7), (1, 2))
    moved, later = shifted(torch.stack([images, 2 * images]), 2)
    assert later.equal(2 * moved)  # Or a shift would look like motion.
    moved = moved.permute(0, 3, 1, 2).numpy()[:, None, None]
    matches = (crops == moved).all((3, 4, 5))
    assert (matches.sum((1, 2)) == 1).all() and matches.any(0).sum() > 15


def test_whitening_decorrelates_and_leaves_still_patches_alone():
    patches = torch.randn(5000, 6) @ (torch.eye(6) + 0.5)
    torch.testing.assert_close(
        (patches @ whitening(patches)).T.cov(), torch.eye(6), atol=0.02, rtol=0
    )
    assert whitening(torch.zeros(9, 6)).equal(torch.eye(6))


def test_the_whitening_follows_new_data_without_a_jump():
    encoder = ConvEncoder(codec := vaml.Codec(PICTURES["grey"]))
    rows, (trunk,) = steps_of(codec).states, encoder.network.average.trunks
    encoder.calibrate(rows)
    torch.nn.init.normal_(encoder.painters[0].network.last)  # As if it had learned.
    states, first = encoder(rows), trunk.whitening.clone()
    encoder.calibrate(rows.mean(0).lerp(rows, 2.0))
    torch.testing.assert_close(encoder(rows), states)
    optimizer = adam(encoder, 1e-3)
    for _ in range(500):
        optimizer.step()
    torch.testing.assert_close(trunk.whitening, first / 2, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("loss", "reaches"), [(likelihood, True), (anchored, False)])
def test_only_a_likelihood_trains_the_encoder_by_reconstruction(loss, reaches):
    encoder = ConvEncoder(codec := vaml.Codec(PICTURES["last"]))
    world = vaml.World(Gaussian(encoder.states, discrete(2)), encoder=encoder)
    Objective(world, Term(loss, lambda states: states))
    torch.nn.init.normal_(encoder.painters[0].network.last)
    sum(encoder.for_learning(steps_of(codec, 4))[1] for _ in range(40)).backward()
    assert encoder.painters[0].network.last.grad.any()
    assert (encoder.network.online.first.grad is not None) == reaches


def test_a_latent_world_from_python_has_the_commands_settings():
    encoder, term = MLPEncoder(box(3), size=8), Term(anchored, lambda states: states)
    world = vaml.World(Gaussian(encoder.states, discrete(2)), encoder=encoder)
    term.prepare(world.model, world.calibrate(steps_of(box(3))))
    assert world.model.layer_norm and term.options["anchor"] == LATENT_ANCHOR


def test_saliency_is_the_norm_of_the_gradient():
    (picture,) = ConvEncoder(vaml.Codec(image(2, 5, 6))).pictures
    weights = torch.randn(2, 5, 6)
    found = saliency(lambda rows: rows @ weights.flatten(), torch.rand(3, 60), picture)
    torch.testing.assert_close(found, weights.norm(dim=0).expand(3, -1, -1))


def test_pictures_beside_vectors_are_kept_once_as_bytes():
    codec = vaml.Codec(PICTURES["dict"])
    data, replay = steps_of(codec), Replay(codec, discrete(2))
    replay.add(data)
    assert sum(part.rows.nbytes for part in replay._frames) == 21 * (24 * 24 + 7 * 7 * 3 + 2 * 4)
    torch.testing.assert_close(replay.summary(), data)


def test_a_summary_of_short_episodes_stays_small_and_knows_their_starts():
    order, replay = torch.arange(3000.0)[:, None], Replay(box(1), box(1))
    replay.add(transitions(order, order, order + 1, terminated=order[:, 0] % 3 == 2))
    summary = replay.take(replay.spaced(100))
    assert 50 < summary.rows < 150 and (summary.states[summary.starts] % 3 == 0).all()


@pytest.mark.slow
def test_many_pictures_are_written_once_and_still_resume_and_read(vaml_command, monkeypatch):
    written, save = [], Episodes.save
    monkeypatch.setattr(Episodes, "save", lambda e, path: (written.append(len(e)), save(e, path)))
    monkeypatch.setattr(journal, "_MOST_MERGED", 150_000)
    monkeypatch.setattr(window, "_MOST_NUMBERS", 1)
    start = f"train env.id=Camera-v0 env.history=2 {TINY}"
    vaml_command(start, "steps=80 out=whole")
    assert sum(written) == 80 + 20 and not Path("whole/data.npz").exists()
    vaml_command(start, "steps=60 out=broken")
    vaml_command("train resume=true steps=80 out=broken")
    torch.testing.assert_close(*(vaml.load_agent(x).state_dict() for x in ("whole", "broken")))
    assert vaml.read_episodes("whole/data.npz").observations.shape == (80, 30, 26, 3)


@pytest.mark.parametrize("file", ["log.npz", "log.h5"])
def test_a_log_of_pictures_trains_offline(file, vaml_command, monkeypatch):
    monkeypatch.setattr(window, "_MOST_NUMBERS", 1)  # As if the log were large.
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(60, 3, 24, 24), dtype=np.uint8)
    log = {"observations": frames, "actions": rng.integers(2, size=60), "rewards": rng.random(60)}
    log |= {"terminals": np.zeros(60), "timeouts": np.arange(60) % 10 == 9}
    np.savez("log.npz", **log)
    with h5py.File("log.h5", "w") as stored:
        stored.update(log)
    vaml_command(f"train data={file} env.history=2 loop.rounds=1 out=run", TINY)
    agent = vaml.load_agent("run")
    assert agent.world.observations.space == image(3, 24, 24) and agent.act(frames[0]) in (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("steps=10000000", r"23\.6 GB for a replay of 10,000,000 steps.*env\.pixels"),
        ("loop.batch_size=100000", "for a batch"),
        ("model.width=3000 model.members=2", "for the networks"),
    ],
)
def test_a_run_that_cannot_fit_is_refused(options, message, vaml_command, monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda: 10**9)
    with pytest.raises(SystemExit, match=message):
        vaml_command("train env.id=Camera-v0 out=run", options)
    assert not Path("run").exists()


@pytest.mark.parametrize("envs", [1, 2])
def test_an_evaluation_scores_every_episode_but_keeps_few_frames(envs):
    def policy(frame):
        return int(frame[0, 0, 0] % 2)

    whole = run_episodes(partial(make_env, "Camera-v0"), policy, 6)
    kept, returns = play_and_score(
        partial(make_env, "Camera-v0"), policy, 6, envs=envs, kept_steps=15
    )
    assert (returns == whole.returns()).all()
    assert np.array_equal(kept.observations, whole.observations[:20])
