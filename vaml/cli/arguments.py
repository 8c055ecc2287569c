"""The command line's words, rewritten so that Hydra takes paths and marks literally."""

import re
from pathlib import Path

from vaml.errors import VamlError

_INPUTS = ("data", "run", "start", "runs", "features.run")
_LITERAL = (*_INPUTS, "out", "sheet", "sep", "decimal", "thousands")


def for_hydra(words: list[str]) -> list[str]:
    # Lightning would give each further rank a Hydra folder of its own.
    words = [word for word in words if not word.startswith("hydra.output_subdir=.pl_ddp")]
    sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(words))
    rewritten = []
    for word in (_literal(word, sweep) for word in words):
        rewritten.append(word)
        if sweep and word.startswith("out="):
            rewritten.append(word.replace("out", "hydra.sweep.dir", 1))
    return rewritten


def _literal(word: str, sweep: bool) -> str:
    """Hydra's own quotes, `${…}` and a sweep's commas count, unless a file has that name."""
    key, equals, value = word.partition("=")
    name = key.lstrip("+")
    if equals and value in ("", "''", '""') and not name.startswith("env.kwargs."):
        raise VamlError(f"{key}= is empty, as from an unset variable. Fill it in, or leave it out.")
    if not equals or name not in _LITERAL or value == "null":
        return word
    if name in _INPUTS and Path(value).exists():
        return f"{key}={_quoted(value)}".replace("${", r"\${")
    if re.fullmatch("'.+'|\".+\"", value):
        return word
    values = value.split(",") if sweep and name in (*_INPUTS, "sheet") else [value]
    return f"{key}={','.join(map(_quoted, values))}"


def _quoted(text: str) -> str:
    """In Hydra's quotes, a backslash needs escaping only where it comes before a quote."""
    text = str(Path(text).expanduser()) if text.startswith("~/") else text
    return "'" + re.sub(r"(\\+)(?='|$)", r"\1\1", text).replace("'", r"\'") + "'"
