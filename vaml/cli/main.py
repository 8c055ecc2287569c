"""Choosing the command, composing its config, and reporting errors briefly."""

import gc
import os
import secrets
import signal
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from vaml.cli.arguments import for_hydra
from vaml.errors import VamlError, install_hint

COMMANDS = {
    "train": "learn a model and plan in it, from an environment or from data",
    "evaluate": "play a saved agent, and diagnose its model",
    "returns": "estimate the distribution of returns from each state",
    "report": "compare runs in a table and a plot",
}
USAGE = "\n".join(
    [
        "usage: vaml COMMAND [option=value ...]\n",
        *(f"  {name:<9} {purpose}" for name, purpose in COMMANDS.items()),
        "\nexample: vaml train env.id=Pendulum-v1 env.distractors=30 loss=vaml steps=2000",
        "`vaml COMMAND --help` lists a command's options.",
    ]
)


def main() -> None:
    argv = sys.argv[:]
    command = argv[1] if len(argv) > 1 else "--help"
    if command in ("-h", "--help"):
        return print(USAGE)
    if command not in COMMANDS:
        sys.exit(f"vaml: there is no command {command!r}.\n\n{USAGE}")

    import hydra
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    gc.set_threshold(100_000)  # Torch and Lightning make a million lasting objects on import.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us.
    if "LOCAL_RANK" not in os.environ or "VAML_OUT" not in os.environ:
        # The default of `out`. A launcher's workers and DDP's other ranks inherit it.
        os.environ["VAML_OUT"] = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    failures: list[Exception] = []

    @hydra.main(str(config_directory()), command)
    def job(config: Any) -> None:
        sys.argv = argv  # Lightning starts further ranks with these.
        _run(command, config, failures)

    try:
        sys.argv = [argv[0], *for_hydra(argv[2:])]
        job()
        if failures:
            raise failures[0]
    except KeyboardInterrupt:
        sys.exit(130)
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"vaml {command}: {_explain(error, command)}")
    except (VamlError, OSError) as error:  # Second, since a missing config is an OSError too.
        sys.exit(f"vaml {command}: {error}")
    finally:
        sys.argv = argv


def config_directory() -> Path:
    """`conf/` lies inside the installed package, and beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def _run(command: str, config: Any, failures: list[Exception]) -> None:
    """One job. In this process its error goes to `failures`, where Hydra adds no banner to it."""
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    from vaml.cli.options import check_command

    hydra = HydraConfig.get()
    try:
        _check_shadows(hydra.runtime)
        options: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        if hydra.mode is RunMode.MULTIRUN:
            options["out"] = os.path.relpath(hydra.runtime.output_dir)
        check_command(command, options)
        import_module(f"vaml.cli.{command}").run(options)
    except Exception as error:
        if hydra.mode is RunMode.MULTIRUN:
            if hydra.runtime.choices["hydra/launcher"] != "basic":
                raise
            print(f"Job {hydra.job.num} failed: {' '.join(hydra.overrides.task)}")
        failures.append(error)


def _check_shadows(runtime: Any) -> None:
    """Hydra would silently prefer a shipped config to the user's of the same name."""
    for source in runtime.config_sources:
        for group, choice in runtime.choices.items() if source.provider == "command-line" else ():
            own, shipped = (
                Path(d, group, f"{choice}.yaml") for d in (source.path, config_directory())
            )
            if own.exists() and shipped.exists() and own.read_bytes() != shipped.read_bytes():
                raise VamlError(f"{own} has the name of one of vaml's own configs. Rename it.")


def _explain(error: Exception, command: str) -> str:
    from hydra.errors import OverrideParseException

    message = str(error).split("Config search path")[0].split("\n    full_key")[0].strip()
    if "hydra/launcher" in message:
        return f"{message}\nFor joblib and submitit: {install_hint('launchers')}"
    if message.startswith("Could not override"):
        return f"{message.splitlines()[0]} There is no such option; see `vaml {command} --help`."
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override}. Put text in quotes, as in \"name='some text'\"."
    if message.startswith("Missing mandatory value"):
        return f"give {message.split()[-1]}=…; see `vaml {command} --help`."
    return message
