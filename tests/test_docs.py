"""The Python examples of the README, the docs and the notebooks run."""

import json
import re
import shutil
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
import torch
from toys import QUICK

import vaml
from vaml import registry
from vaml.networks import Network
from vaml.training import Loop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What the examples register is gone afterwards."""
    for package in ("losses", "maxent", "planners"):
        import_module(f"vaml.{package}")
    entries = {kind: dict(names) for kind, names in registry._ENTRIES.items()}
    monkeypatch.setattr(registry, "_ENTRIES", defaultdict(dict, entries))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "path",
    [*filter(examples, PAGES), *sorted(ROOT.glob("notebooks/*.ipynb"))],
    ids=lambda path: path.name,
)
def test_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests/fixtures/agent", "runs/a")
    namespace = {"__name__": "__main__"}
    registered = sum(map(len, registry._ENTRIES.values()))
    for example in examples(path):
        exec(compile(example, path.name, "exec"), namespace)
    built = [x for x in namespace.values() if type(x).__module__.startswith("vaml.")]
    assert built or sum(map(len, registry._ENTRIES.values())) > registered
    for module in filter(lambda x: isinstance(x, torch.nn.Module), built):
        assert all(weights.isfinite().all() for weights in module.parameters())
        networks = [part for part in module.modules() if isinstance(part, Network)]
        assert not (networks and all(network.untrained for network in networks))


@pytest.mark.parametrize("place", range(3))
def test_a_loss_a_model_and_a_planner_each_take_a_file_and_a_config(
    place, vaml_command, monkeypatch
):
    page = ROOT / "docs/extending.md"
    text = page.read_text("utf-8")
    file = re.findall(r"^# (\w+\.py)$", text, re.M)[place]
    options, config = re.findall(r"^Save `(.*)` as `mine/(.*?)`", text, re.M)[place]
    Path(file).write_text(examples(page)[place], "utf-8")
    Path("mine", config).parent.mkdir(parents=True)
    Path("mine", config).write_text(options)
    command = re.findall(r"^\$ vaml (train .*) out=", text, re.M)[place].replace("'", "")
    loops = []
    monkeypatch.setattr(Loop, "on_fit_end", lambda loop: loops.append(loop))
    vaml_command(command, QUICK, "steps=30 out=run")
    (loop,) = loops
    parts = [type(part) for part in loop.agent.modules()]
    parts += [term.loss for term in loop.objective.terms.values()]
    assert Path(file).stem in {part.__module__ for part in parts}
    state = [1.0, 0.0, 0.0]
    assert vaml.load_agent("run").act(state) == loop.agent.act(state)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text("utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
