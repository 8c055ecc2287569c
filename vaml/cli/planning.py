"""Choosing and building the planner of a training config."""

from inspect import signature

from vaml import registry
from vaml.cli.components import construct, parameters_of
from vaml.cli.options import Config, check_options
from vaml.errors import VamlError
from vaml.features import FeatureMap
from vaml.models.exponential import fits_table
from vaml.planners import Planner
from vaml.planners.mpc import PredictiveControl
from vaml.planners.tabular import is_enumerable
from vaml.spaces import Codec

_CAUTIOUS = ("cautious", "cautious_table")


def resolve_planner(config: Config, observations: Codec, actions: Codec) -> None:
    """Replace `auto` by the planner that suits the task."""
    finite = observations.finite and config["encoder"]["name"] == "none"
    planner = config["planner"]
    choice = "base" if "base" in planner else "name"
    if planner[choice] == "auto":
        if choice == "name" and not config["steps"] and planner.get("cvar") is None:
            planner[choice] = _CAUTIOUS[finite and fits_table(observations, actions)]
        else:
            is_small = finite and is_enumerable(observations, actions)
            planner[choice] = "tabular" if is_small else "fvi"
        _drop_foreign_options(planner, planner[choice])
    elif choice == "base":
        _drop_foreign_options(planner, planner[choice])
    if takes_features(planner) and config["features"]["name"] == "planner":
        config["features"] = {"name": "aggregation" if finite else "rbf"}


def resolve_rounds(config: Config, logged: int) -> None:
    """Choose the length of an offline run on `logged` steps, unless the user has."""
    if config["loop"]["rounds"] is None:
        by_size = min(max(round(logged**0.5 / 50), 4), 24)
        config["loop"]["rounds"] = by_size if config["planner"]["name"] in _CAUTIOUS else 20


def _drop_foreign_options(options: Config, chosen: str) -> None:
    """`options` hold the defaults of `fvi`, and whatever the user changed or added."""
    own = parameters_of("planner", chosen)
    if options.get("gamma") is None:
        options["gamma"] = own.get("gamma", parameters_of("planner", "fvi")["gamma"]).default
    known = {*own, *(signature(PredictiveControl).parameters if "base" in options else [])}
    for name, parameter in parameters_of("planner", "fvi").items():
        if name not in known and options.pop(name, parameter.default) != parameter.default:
            raise VamlError(
                f"The planner here is {chosen}, which has no {name}. Leave planner.{name} out, "
                f"or add {'planner.base' if 'base' in options else 'planner'}=fvi."
            )


def build_planner(
    options: Config, states: Codec, actions: Codec, features: FeatureMap | None
) -> Planner:
    """A planner, or a search around the `base` planner that takes the options it does not know."""
    options = dict(options)
    if (cvar := options.pop("cvar", None)) is not None:
        if options["name"] not in ("fvi", "tabular"):
            raise VamlError(f"planner.cvar needs fvi or tabular, not {options['name']}.")
        name = options.pop("name")
        own = check_options(registry.lookup("planner", name), "planner", options)
        return construct("planner", own | {"name": f"{name}_cvar", "cvar": cvar}, states, actions)
    if "base" not in options:
        basis = {"features": features} if takes_features(options) else {}
        return construct("planner", options | basis, states, actions)
    known = {
        "name",
        *parameters_of("planner", options["name"]),
        *signature(PredictiveControl).parameters,
    }
    own = {name: value for name, value in options.items() if name in known and name != "base"}
    rest = {name: value for name, value in options.items() if name not in known}
    base = build_planner(rest | {"name": options["base"]}, states, actions, features)
    return construct("planner", own, base)


def takes_features(planner: Config) -> bool:
    return "features" in parameters_of("planner", planner.get("base") or planner["name"])
