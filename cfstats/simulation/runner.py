"""The Monte Carlo runner: draw data, analyse it, and keep every answer, refusal and warning."""

from __future__ import annotations

import numbers
import secrets
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ..errors import CfstatsError, check_count, check_fraction, check_product, listing, strict
from ..parallel import run_tasks
from .results import VALUES, Simulation

T = TypeVar("T")
CHUNKS = 50  # enough for a smooth progress bar and even loads, few enough to hide their cost
_RECORDING = threading.RLock()  # Python's record of warnings is shared by a process's threads
Answer = tuple[dict[str, Hashable], dict[str, object]]  # a row's labels, and its values
Truth: TypeAlias = (
    float | Mapping[Any, float] | pd.Series | Callable[[dict[str, Any]], float | None] | None
)


@contextmanager
def recording() -> Iterator[list[warnings.WarningMessage]]:
    """Keep every warning in a list, in place of showing it."""
    with _RECORDING, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


@strict
def monte_carlo(
    generate: Callable[..., T],
    analyse: Callable[[T], object] | Mapping[str, Callable[[T], object]],
    truth: Truth = None,
    *,
    replicates: int = 1000,
    scenarios: Sequence[Mapping[str, Hashable]] | None = None,
    alpha: float = 0.05,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Repeat an analysis on simulated data, and measure it against the truth.

    Parameters
    ----------
    generate : function
        From a numpy Generator to a data set of any type.
    analyse : function or dict of functions
        From a data set to results, a tidy frame, a dict for one row, or a number. The values
        are ``estimate``, ``se``, ``lower``, ``upper`` and ``pvalue``, as far as there are any;
        the columns before them, and any others that do not hold floats, label the rows. The
        keys of a dict of functions become the label ``method``. A `CfstatsError` counts as a
        refusal, and any other exception stops the run.
    truth : number, dict or function, optional
        A dict is keyed by a label's value or a tuple of values. A function takes a dict of a
        row's labels. A truth that changes between replicates goes in a ``truth`` column of the
        frame instead.
    replicates : int, default 1000
        The count of data sets in each scenario.
    scenarios : list of dict, optional
        Keyword arguments of `generate`, one dict for each scenario. They label the rows.
    alpha : float, default 0.05
        The level of the intervals and tests.
    seed : int, optional
        Each replicate has a stream of its own, so one seed gives one result on any workers.
        By default a fresh one, which the result's ``seed`` records.
    n_jobs : int, optional
        Worker processes. By default every core, or what ``joblib.parallel_config`` sets.
    progress : bool, optional
        Whether to show a progress bar. By default, once the work has lasted two seconds.

    Returns
    -------
    Simulation

    Examples
    --------
    >>> import cfstats as cf
    >>> def generate(rng):
    ...     return rng.normal(loc=2, size=100)
    >>> methods = {"mean": lambda y: y.mean(), "largest": lambda y: y.max()}
    >>> run = cf.simulation.monte_carlo(generate, methods, 2, replicates=200, seed=1, n_jobs=1)
    >>> run.summary_frame()["bias"].abs().round(1).tolist()
    [0.0, 2.5]
    """
    replicates = check_count("replicates", replicates, least=2)
    methods = dict(analyse.items() if isinstance(analyse, Mapping) else [(None, analyse)])
    if not methods or not all(map(callable, [generate, *methods.values()])):
        raise CfstatsError(
            "generate= must be a function of a numpy Generator, and analyse= a function of the "
            "data or a dict of such functions. Pass the functions themselves, without brackets."
        )
    if not (
        truth is None or callable(truth) or isinstance(truth, numbers.Real | Mapping | pd.Series)
    ):
        raise CfstatsError(f"truth={truth!r} must be a number, a dict, or a function of labels.")
    settings = [{}] if scenarios is None else list(scenarios)
    check_count("scenarios", max(len(settings), 1))
    check_product(replicates=replicates, scenarios=len(settings))
    if not settings or not all(isinstance(s, Mapping) and settings.count(s) == 1 for s in settings):
        raise CfstatsError('scenarios= takes distinct dicts, as in [{"n": 100}, {"n": 400}].')
    seed = check_count("seed", secrets.randbits(32) if seed is None else seed, least=0)
    plan = _Plan(generate, methods, settings, check_fraction("alpha", alpha), seed)
    work = [(s, r) for r in range(replicates) for s in range(len(settings))]
    attempts = plan(work[:1])
    plan.tabulate(attempts, truth)  # so that a mistake shows before the long wait
    size = -(-len(work) // CHUNKS)
    chunks = [work[start : start + size] for start in range(1, len(work), size)]
    for part in run_tasks(
        plan, chunks, label="Simulation", n_jobs=n_jobs, progress=progress, prefer="processes"
    ):
        attempts += part
    frame, labels, problems = plan.tabulate(attempts, truth)
    if not any(attempt.answers for attempt in attempts):
        why = f" The first refusal: {attempts[0].refusal}" if attempts[0].refusal else ""
        raise CfstatsError(f"No replicate gave an estimate.{why}")
    return Simulation(frame, labels, problems, replicates, plan.alpha, seed)


@dataclass
class _Attempt:
    """What one method made of one data set."""

    scenario: int
    method: int
    replicate: int
    answers: list[Answer]
    refusal: str | None
    warned: list[str]


@dataclass(frozen=True)
class _Plan(Generic[T]):
    generate: Callable[..., T]
    methods: dict[str | None, Callable[[T], object]]
    scenarios: Sequence[Mapping[str, Hashable]]
    alpha: float
    seed: int

    def __call__(self, work: Sequence[tuple[int, int]]) -> list[_Attempt]:
        import joblib

        attempts: list[_Attempt] = []
        # The replicates already fill the cores, so nothing within one starts workers.
        serial = joblib.parallel_config(backend="sequential", n_jobs=1)
        with serial, recording() as caught:
            for scenario, replicate in work:
                try:
                    attempts += self._replicate(scenario, replicate, caught)
                except Exception as error:
                    error.add_note(f"In replicate {replicate} of the run with seed={self.seed}.")
                    raise
        return attempts

    def _replicate(
        self, scenario: int, replicate: int, caught: list[warnings.WarningMessage]
    ) -> list[_Attempt]:
        stream = np.random.SeedSequence(self.seed, spawn_key=(scenario, replicate))
        caught.clear()
        data = self.generate(np.random.default_rng(stream), **self.scenarios[scenario])
        attempts, shared = [], len(caught)
        for position, method in enumerate(self.methods.values()):
            try:
                output, refusal = method(data), None
            except CfstatsError as error:
                if isinstance(error, TypeError):  # a misspelt keyword, whatever the data
                    raise
                output, refusal = None, str(error)
            answers = read_answer(output, self.alpha) if refusal is None else []
            warned = list(dict.fromkeys(str(warning.message) for warning in caught))
            del caught[shared:]
            attempts.append(_Attempt(scenario, position, replicate, answers, refusal, warned))
        return attempts

    def tabulate(
        self, attempts: list[_Attempt], truth: Truth
    ) -> tuple[pd.DataFrame, list[str], pd.DataFrame]:
        """The replicates, the names of their labels, and the refusals and warnings."""
        names, rows, problems = list(self.methods), [], []
        truths: dict[Hashable, float] = {}
        columns: dict[str, None] = {}
        for attempt in sorted(attempts, key=lambda a: (a.scenario, a.method)):
            name, where = names[attempt.method], {"replicate": attempt.replicate}
            outer = dict(self.scenarios[attempt.scenario])
            if name is not None:
                outer["method"] = name
            columns |= dict.fromkeys(outer)
            found = [] if attempt.refusal is None else [("refusal", attempt.refusal)]
            for kind, message in found + [("warning", text) for text in attempt.warned]:
                problems.append(outer | where | {"kind": kind, "message": message})
            for labels, values in attempt.answers:
                key = (attempt.scenario, attempt.method, *labels.items())
                if key not in truths:
                    if twice := outer.keys() & (labels | values | where).keys():
                        raise CfstatsError(
                            f"{listing(sorted(twice))} names both a column of the answers and "
                            "the scenario or the method. Rename one of them."
                        )
                    columns |= dict.fromkeys(labels)
                    truths[key] = np.nan if "truth" in values else true_value(truth, outer | labels)
                rows.append(outer | labels | where | {"truth": truths[key]} | values)
        frame = pd.DataFrame(rows)
        order = dict.fromkeys([*columns, "replicate", *VALUES, *frame.columns])
        outer_names = dict.fromkeys(key for scenario in self.scenarios for key in scenario)
        method = [] if names == [None] else ["method"]
        about = [*outer_names, *method, "replicate", "kind", "message"]
        return frame.reindex(columns=[*order]), [*columns], pd.DataFrame(problems, columns=about)


def read_answer(output: Any, alpha: float) -> list[Answer]:
    """The rows of results, a tidy frame, a dict for one row, or a number."""
    if isinstance(output, numbers.Real):
        return [({}, {"estimate": float(output)})]
    if isinstance(output, Mapping):
        columns = {name: [value] for name, value in output.items()}
    else:
        frame = (
            output.summary_frame(alpha=alpha) if hasattr(type(output), "summary_frame") else output
        )
        if not isinstance(frame, pd.DataFrame):
            raise CfstatsError(
                f"analyse= returned {type(output).__name__}. It must return fitted results (call "
                ".fit()), a tidy frame, a dict for one row, or a number."
            )
        if not pd.api.types.is_integer_dtype(frame.index):
            frame = frame.reset_index()
        columns = dict(zip(frame.columns, frame.to_numpy(dtype=object).T.tolist(), strict=True))
    if "estimate" not in columns and "pvalue" not in columns:
        raise CfstatsError(
            f"analyse= returned the columns {listing(columns)}, with no 'estimate' or 'pvalue'. "
            f"Name its values from {listing(VALUES)}."
        )
    names = list(columns)
    first = min(names.index(name) for name in VALUES if name in columns)
    labels = names[:first] + [
        name
        for name in names[first:]
        if name not in VALUES and not all(isinstance(v, float | np.floating) for v in columns[name])
    ]
    answers = []
    for cells in zip(*columns.values(), strict=True):
        row = dict(zip(names, cells, strict=True))
        if not all(np.ndim(cell) == 0 for cell in cells if not isinstance(cell, str | float)):
            raise CfstatsError("analyse= returned a dict of several rows. Make it a DataFrame.")
        own = {name: value for name in labels if not pd.isna(value := row.pop(name))}
        answers.append((own, row))
    if len({tuple(own.items()) for own, _ in answers}) < len(answers):
        raise CfstatsError(
            "analyse= returned rows that have the same labels. Add a column that tells them apart."
        )
    return answers


def true_value(truth: Truth, labels: Mapping[str, Hashable]) -> float:
    """The truth for the row with these labels, which is NaN where none is given."""
    if isinstance(truth, Mapping | pd.Series):
        values = list(labels.values())
        parts = {key: key if isinstance(key, tuple) else (key,) for key, _ in truth.items()}
        found = [key for key in parts if all(part in values for part in parts[key])]
        if len(found) != 1:
            raise CfstatsError(
                f"truth= has {f'the keys {listing(found)}' if found else 'no key'} for the "
                f"estimate labelled {dict(labels)}. Exactly one key must be a label's value, or a "
                "tuple of such values. A function of the labels also works."
            )
        value = truth[found[0]]
    else:
        value = truth(dict(labels)) if callable(truth) else truth
    return np.nan if value is None else float(value)
