"""A model's file. docs/model_life.md gives the format, and every later release must read it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ... import marks
from ...design.stored import (
    MALFORMED,
    Json,
    expect,
    fields,
    from_plain,
    items,
    labels,
    read_design,
    read_expression,
    to_plain,
    vector,
    write_design,
    write_expression,
)
from ...errors import CfstatsError
from ...inference.links import LINKS
from ...predictions.own import Recipe
from ...tables.files import write_whole
from .rule import About, LinearRule

FORMAT, VERSION = "cfstats model", 1
MOST_BYTES = 16_000_000
LIMIT = f"a model's file has at most {MOST_BYTES // 10**6} MB"


def checksum(content: Mapping[str, Json]) -> str:
    """Of all but the checksum itself, whatever the file's spacing and line ends."""
    rest = {key: value for key, value in content.items() if key != "sha256"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def write_model(rule: LinearRule, path: str | os.PathLike[str]) -> None:
    recipe, about, target = rule.recipe, rule.about, _path(path)
    if target.suffix.lower() != ".json":
        raise CfstatsError(
            f"A model is saved as JSON, so end the name {target.name!r} with .json. To save its "
            "table, use summary().save()."
        )
    content: dict[str, Json] = {
        "format": FORMAT,
        "version": VERSION,
        "outcome": recipe.outcome,
        "binary": bool(recipe.binary),
        "is_effect": recipe.is_effect,
        "cumulative": recipe.cumulative,
        "under": marks.unmarked(about.under),
        "strategies": to_plain(list(about.levels)),
        "population": about.population,
        "nobs": int(about.nobs),
        "counts_people": about.counts_people,
        "notes": list(map(marks.unmarked, about.notes)),
        "link": recipe.link.name,
        "horizons": to_plain(list(recipe.horizons)),
        "ranges": [[to_plain(name), *ends] for name, ends in recipe.ranges.items()],
        "design": write_design(recipe.design),
        "exposure": None if recipe.offset is None else write_expression(recipe.offset),
        "dof": to_plain(rule.dof),
        "fits": [
            {
                "horizon": to_plain(horizon),
                "coefficients": beta.tolist(),
                "root": None if root is None else root.tolist(),
            }
            for horizon, (beta, root) in rule.fits.items()
        ],
    }
    content["sha256"] = checksum(content)
    if len(text := (_laid_out(content) + "\n").encode()) > MOST_BYTES:
        raise CfstatsError(
            f"This model would take {len(text) / 1e6:.0f} MB, and {LIMIT}. Use fewer terms or "
            "horizons."
        )
    write_whole(target, text)


def _laid_out(value: Json, indent: str = "") -> str:
    """JSON in which whatever is short, or is a list of numbers, takes one line."""
    flat, inner = json.dumps(value), indent + " "
    if isinstance(value, dict) and len(flat) > 120:
        lines = (f"{inner}{json.dumps(key)}: {_laid_out(v, inner)}" for key, v in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and len(flat) > 120 and isinstance(value[0], dict | list | str):
        return "[\n" + ",\n".join(inner + _laid_out(v, inner) for v in value) + f"\n{indent}]"
    return flat


def _path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise CfstatsError(f'Give the path of a file, such as "model.json", not {type(path)}.')
    return Path(path).expanduser()


def read_model(path: str | os.PathLike[str]) -> LinearRule:
    source = _path(path)
    with source.open("rb") as file:
        text, name = file.read(MOST_BYTES + 1), repr(str(source))
    foreign = f"{name} is not a model that cfstats saved"
    cure = "Give a file that a model's save() wrote."
    damaged = f"{name} is damaged, or was edited: {{}}. Get a fresh copy, or save the model again."
    if len(text) > MOST_BYTES:
        raise CfstatsError(f"{foreign}: {LIMIT}. {cure}")
    try:
        content = json.loads(text)
    except MALFORMED:
        if f'"{FORMAT}"'.encode() in text[:200]:
            raise CfstatsError(damaged.replace("{}.", "it is not whole JSON.")) from None
        what = "a pickle, which is never loaded" if text[:1] == b"\x80" else "not JSON"
        raise CfstatsError(f"{foreign}: it is {what}. {cure}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise CfstatsError(f"{foreign}. {cure}")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise CfstatsError(
            f"{name} has version {version} of the format, from a newer cfstats. This one reads up "
            f"to version {VERSION}. Upgrade it, with pip install --upgrade cfstats."
        )
    try:
        if version != VERSION or content["sha256"] != checksum(content):
            raise ValueError("its checksum does not match")
        return _rule(content)
    except CfstatsError as error:
        raise CfstatsError(f"{name} was not loaded. {error}") from None
    except MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CfstatsError(damaged.replace("{}.", f"{cause}.")) from None


def _horizon(value: Json) -> float | None:
    return None if value is None else float(vector([value], 1)[0])


def _rule(content: Mapping[str, Json]) -> LinearRule:
    design, exposure = read_design(fields(content["design"])), content["exposure"]
    ranges = {}
    for name, *ends in map(items, items(content["ranges"])):
        low, high = vector(ends, 2).tolist()
        ranges[labels([name])[0]] = low, high
    recipe = Recipe(
        design,
        LINKS[expect(content["link"], str)],
        None if exposure is None else read_expression(fields(exposure)),
        [_horizon(value) for value in items(content["horizons"])],
        ranges,
        expect(content["outcome"], str),
        expect(content["binary"], bool),
        expect(content["is_effect"], bool),
        expect(content["cumulative"], bool),
    )
    fits, size = {}, len(design.names)
    for fit in map(fields, items(content["fits"])):
        rows = None if fit["root"] is None else [vector(row, size) for row in items(fit["root"])]
        root = None if rows is None else np.vstack(rows)
        fits[_horizon(fit["horizon"])] = vector(fit["coefficients"], size), root
    timed = len(recipe.horizons) == 1 or None not in recipe.horizons
    if not (
        fits and timed and fits.keys() <= {*recipe.horizons} and ranges.keys() <= {*recipe.columns}
    ):
        raise ValueError("its fits, horizons, ranges and columns do not agree")
    about = About(
        expect(content["under"], str),
        expect(content["population"], str),
        expect(content["nobs"], int),
        [expect(note, str) for note in items(content["notes"])],
        labels(content["strategies"]),
        expect(content["counts_people"], bool),
    )
    dof = from_plain(content["dof"])
    return LinearRule(
        recipe, fits, float(dof) if isinstance(dof, int) else expect(dof, float), about
    )
