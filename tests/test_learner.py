import lightning
import pytest
import torch
from lightning.pytorch.callbacks import WeightAveraging
from torch.utils.data import DataLoader, Subset
from toys import box, transitions

import vaml
from vaml.features import Polynomial
from vaml.losses import Term, anchored, likelihood, multi_step, vagram, value_aware
from vaml.models import Gaussian
from vaml.training import WorldLearner

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}


def walks():
    """Episodes of ten steps of x' = x + a, far from zero."""
    actions = torch.randn(60, 10, 1)
    after = (1000 + actions.cumsum(1)).flatten(0, 1)
    actions = actions.flatten(0, 1)
    before = after.roll(1, 0).where(torch.arange(600)[:, None] % 10 > 0, 1000.0)
    return transitions(
        before, actions, after, after[:, 0] - 1000, truncated=torch.arange(600) % 10 == 9
    )


@pytest.mark.parametrize(
    "term",
    [
        Term(likelihood),
        Term(anchored, lambda x: x),
        Term(value_aware, Polynomial(box(1))),
        Term(vagram, torch.nn.Linear(1, 1)),
        Term(multi_step, lambda x: x, horizon=2),
    ],
    ids=lambda term: term.loss.__name__,
)
def test_a_users_trainer_fits_a_world(term, tmp_path):
    training, held_out = walks().split(0.2)
    world = vaml.World(Gaussian(box(1), box(1)), time_limit=10)
    learner, trainer = WorldLearner(world, term), lightning.Trainer(max_epochs=8, **QUIET)
    shuffled = DataLoader(Subset(training.dataset(), range(training.rows)), 32, shuffle=True)
    validation = held_out.loader(64, shuffle=False)
    trainer.fit(learner, shuffled, validation)
    assert trainer.validate(learner, validation, verbose=False)[0]["held_out/heads"] < 0.1
    world.save(tmp_path)
    loaded = vaml.load_world(tmp_path)
    assert loaded.predict([[1000.0]], [[1.0]]).item() == pytest.approx(1001, abs=0.15)
    assert loaded.horizon >= 1


def test_held_out_data_is_whole_episodes():
    training, held_out = walks().split(0.1)
    assert (training.rows, held_out.rows) == (540, 60)
    assert held_out.ends.nonzero()[:, 0].tolist() == [9, 19, 29, 39, 49, 59]


def test_shuffled_rows_are_not_taken_for_episodes():
    term, data = Term(multi_step, lambda x: x, horizon=2), walks().take(torch.randperm(600))
    learner = WorldLearner(vaml.World(Gaussian(box(1), box(1))), term)
    with pytest.warns(UserWarning, match="order of their episodes"):
        lightning.Trainer(max_steps=1, **QUIET).fit(learner, data.loader(8), walks().loader(64))
    assert len(learner.world.origins.starts.unique()) > 500


def test_a_critic_without_gradients_is_refused():
    term = Term(value_aware, lambda x: x.detach())
    with pytest.raises(vaml.VamlError, match="No gradient"):
        term(Gaussian(box(1), box(1)), walks(), term.features)


@pytest.mark.parametrize(
    ("options", "loaders"),
    [
        ({}, lambda loader: loader),
        ({}, lambda loader: [loader, loader]),
        ({"precision": "bf16-mixed", "gradient_clip_val": 1.0}, lambda loader: loader),
        ({"callbacks": [WeightAveraging()]}, lambda loader: loader),
    ],
    ids=["plain", "two loaders", "clipped bf16", "averaged"],
)
def test_lightnings_features_leave_a_whole_world_in_each_checkpoint(options, loaders, tmp_path):
    def learner():
        return WorldLearner(vaml.World(Gaussian(box(1), box(1), width=16)), Term(likelihood))

    training, held_out = walks().split(0.2)
    saving = {"enable_checkpointing": True, "default_root_dir": tmp_path, "max_epochs": 6}
    trainer, trained, loaded = lightning.Trainer(**QUIET | saving | options), learner(), learner()
    trainer.fit(trained, training.loader(32), loaders(held_out.loader(64, shuffle=False)))
    loaded.load_state_dict(torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"])
    for world in (trained.world, loaded.world):
        assert world.calibrated and world.horizon >= 1
        assert world.sample([[1000.0]], [[1.0]], seed=0).item() == pytest.approx(1001, abs=0.7)
