"""Tables for a paper, as Markdown and LaTeX. Whatever text a cell holds is shown as it is."""

import math
import re
from typing import Any

import pandas as pd

from vaml.data.summary import printable

MARK = "Written by vaml report."

_LATEX = str.maketrans(
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # These would continue the last row's \\.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def as_text(table: pd.DataFrame) -> str:
    return table.map(_plain).to_string(index=False)


def as_markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        text = _plain(value)
        return re.sub(r"([\\`*_\[\]<>|&~$:@#])", r"\\\1", text) if isinstance(value, str) else text

    rows = [f"| {' | '.join(map(cell, row))} |" for row in _rows(table)]
    rule = "|" + "".join({"l": "---|", "r": "--:|"}[side] for side in _sides(table))
    return "\n".join([f"<!-- {MARK} -->", "", rows[0], rule, *rows[1:], ""])


def as_latex(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, str):
            return re.sub("-(?=-)", "-{}", _plain(value).translate(_LATEX))
        return re.sub(r"^-(?=\w)", "$-$", _plain(value))

    rows = [" & ".join(map(cell, row)) + r" \\" for row in _rows(table)]
    head = [
        rf"% {MARK} It needs \usepackage{{booktabs}}.",
        rf"\begin{{tabular}}{{{_sides(table)}}}",
    ]
    body = [r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule"]
    return "\n".join([*head, *body, r"\end{tabular}", ""])


def _rows(table: pd.DataFrame) -> list[Any]:
    return [table.columns, *table.itertuples(index=False)]


def _sides(table: pd.DataFrame) -> str:
    return "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)


def _plain(value: Any) -> str:
    if not isinstance(value, float):
        return printable(str(value))
    return "-" if math.isnan(value) else f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
