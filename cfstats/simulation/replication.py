"""Two checks of external control arms on real trials that share arms, after Loiseau et al.

In each experiment one trial's arm is compared with an arm of another trial. When the two arms had
the same treatment the truth is zero. Otherwise the first trial's own estimate stands in for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ..data.coding import as_labels
from ..data.frames import FrameLike, check_column, freeze
from ..design import Formula
from ..errors import CfstatsError, check_fraction, listing, plural, strict, suggest
from ..models.effect import TreatmentEffect
from ..study import Study
from ..tables import Row, Summarized, Table, numbers
from .external import Estimators, check_estimators, one_estimate
from .results import VALUES, problem_notes
from .runner import recording

TrialArm = tuple[Hashable, Hashable]  # the labels of a trial and of one of its arms
MARK = "experimental_arm"
ARMS = ("trial", "arm", "control_trial", "control_arm")
HEADINGS = {
    "mse": "MSE",
    "mae": "MAE",
    "pseudo_mse": "Pseudo-MSE",
    "pseudo_mae": "Pseudo-MAE",
    "width": "Interval width",
    "coverage": "Coverage",
    "estimate_agreement": "Estimate agreement",
    "regulatory_agreement": "Regulatory agreement",
}


class Experiments(Summarized):
    """The outcome of `negative_control` or `trial_replication`.

    Attributes
    ----------
    experiments : DataFrame
        A row for each method in each experiment: the arms, the estimate, any ``refusal``, and the
        row's part in each measure.
    problems : DataFrame
        A row for each refusal and warning: the arms, ``method``, ``kind`` and ``message``.

    Examples
    --------
    >>> import cfstats as cf
    >>> check = cf.simulation.negative_control(  # the two sources stand in for trials
    ...     cf.datasets.coronary(), "died ~ age", trial="randomized", arm="surgery"
    ... )
    >>> len(check.experiments), check.summary_frame().shape
    (10, (5, 7))
    """

    def __init__(
        self,
        experiments: pd.DataFrame,
        problems: list[tuple[Hashable, ...]],
        title: str,
        notes: Sequence[str],
    ) -> None:
        self.problems = pd.DataFrame(problems, columns=[*ARMS, "method", "kind", "message"])
        self.experiments, self._title, self._notes = experiments, title, list(notes)

    def summary_frame(self) -> pd.DataFrame:
        """A row for each method: the experiments that it answered and refused, and each measure."""
        groups = self.experiments.groupby("method", sort=False)
        counts = groups.agg(experiments=("estimate", "count"), refused=("refusal", "count"))
        measures = [name for name in HEADINGS if name in self.experiments]
        return counts.join(groups[measures].mean()).reset_index()

    def summary(self) -> Table:
        """A table of the measures. Experiments share arms, so these have no standard errors."""
        frame, groups = self.summary_frame(), self.experiments.groupby("method", sort=False)
        columns = {"Method": [str(name) for name in frame["method"]]}
        for name in frame.columns[3:]:
            if name.endswith(("coverage", "agreement")):
                counts = zip(groups[name].sum(), groups[name].count(), strict=True)
                cells = [f"{k / n:.0%} ({k:.0f}/{n})" if n else numbers.DASH for k, n in counts]
            else:
                cells = [numbers.number(x, numbers.decimals(frame[name], [])) for x in frame[name]]
            columns[HEADINGS[name]] = cells
        notes = list(self._notes)
        if frame["refused"].any():
            columns["Refused"] = [str(count) for count in frame["refused"]]
            notes.append("Each measure leaves out the refusals.")
        warned = self.problems.query("kind == 'warning'").drop_duplicates([*ARMS, "method"])
        if len(warned):
            columns["Warned"] = [str(sum(warned["method"] == name)) for name in frame["method"]]
            notes.append("Experiments with a warning stay in the measures.")
        notes += problem_notes(self.problems)
        if any(MARK in note for note in notes):
            notes.append(f"{MARK} is 1 in an experiment's own arm, and 0 in its control arm.")
        rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
        return Table(list(columns), rows, title=self._title, notes=notes)


class _Trials:
    """Stacked trials, from which any two arms make a study."""

    def __init__(self, data: FrameLike, outcome: str, trial: str, arm: str, alpha: float) -> None:
        self.data, self.alpha = freeze(data), check_fraction("alpha", alpha)
        self.problems: list[tuple[Hashable, ...]] = []
        self.formula = Formula(outcome, self.data.columns, "outcome")
        if used := {trial, arm}.intersection(self.formula.columns):
            raise CfstatsError(
                f"The formula uses {listing(used)}. Give it baseline covariates alone."
            )
        if MARK in self.data:
            raise CfstatsError(f"The column name {MARK!r} is needed here. Rename yours.")
        coded = []
        for role, name in (("trial", trial), ("arm", arm)):
            codes, levels = as_labels(self.data[check_column(self.data, name, role)], f"the {role}")
            if missing := int(np.sum(codes < 0)):
                raise CfstatsError(f"{name!r} is missing in {plural(missing, 'row')}. Remove them.")
            coded.append((codes, levels))
        (in_trial, trials), (in_arm, arms) = coded
        self.rows = {
            (trials[t], arms[a]): np.flatnonzero((in_trial == t) & (in_arm == a))
            for t, a in np.unique([in_trial, in_arm], axis=1).T
        }

    def study(self, treated: TrialArm, control: TrialArm) -> Study:
        first, second = self.rows[treated], self.rows[control]
        marks = {MARK: np.repeat([1, 0], [len(first), len(second)])}
        data = self.data.iloc[np.concatenate([first, second])].assign(**marks)
        return Study(data, self.formula.text, f"{MARK} ~ {self.formula.right}")

    def analyse(
        self, treated: TrialArm, control: TrialArm, estimators: Estimators
    ) -> list[dict[str, object]]:
        """Each estimator's answer for one pair of arms. Refusals and warnings go in `problems`."""
        rows = []
        with recording() as caught:
            study, shared = self.study(treated, control), len(caught)
            for name, estimator in estimators.items():
                row: dict[str, object] = {"method": name, **dict.fromkeys(VALUES[:5], np.nan)}
                try:
                    row |= one_estimate(estimator, self.alpha, study) | {"refusal": None}
                except CfstatsError as error:
                    row["refusal"] = str(error)
                    self.problems.append((*treated, *control, name, "refusal", str(error)))
                said = (warning.message for warning in caught)
                for text in dict.fromkeys(getattr(w, "finding", str(w)) for w in said):
                    self.problems.append((*treated, *control, name, "warning", text))
                del caught[shared:]
                rows.append(row)
        return rows

    def compare(
        self, pairs: Sequence[tuple[TrialArm, TrialArm]], estimators: Estimators | None
    ) -> pd.DataFrame:
        """Every estimator on every pair of arms."""
        if not pairs:
            raise CfstatsError(
                "No experiment can be made: it needs an arm with the same label in two trials "
                f"(and, for a replication, a second arm). The arms are {listing(self.rows)}."
            )
        records, estimators = [], check_estimators(estimators)
        for treated, control in pairs:
            labels = dict(zip(ARMS, (*treated, *control), strict=True))
            records += [labels | row for row in self.analyse(treated, control, estimators)]
        return pd.DataFrame(records).assign(width=lambda f: f["upper"] - f["lower"])


@strict
def negative_control(
    data: FrameLike,
    outcome: str,
    *,
    trial: str,
    arm: str,
    estimators: Estimators | None = None,
    alpha: float = 0.05,
) -> Experiments:
    """Compare arms that had the same treatment in different trials, where the effect is zero.

    Each pair is used once, with the trial whose label sorts first as the treated. The measures are
    ``mse``, ``mae``, ``width`` and ``coverage`` of zero.

    Parameters
    ----------
    data : DataFrame
        The trials, stacked.
    outcome : str
        A formula. Its covariates also make the propensity model.
    trial, arm : str
        Columns. The same treatment has the same `arm` label in every trial.
    estimators : dict of functions of a study, optional
        By default, `five_estimators()`.
    alpha : float, default 0.05

    Examples
    --------
    >>> import cfstats as cf
    >>> check = cf.simulation.negative_control(  # the two sources stand in for trials
    ...     cf.datasets.coronary(), "died ~ age", trial="randomized", arm="surgery"
    ... )
    >>> check.summary_frame()["experiments"].tolist()
    [2, 2, 2, 2, 2]
    """
    trials = _Trials(data, outcome, trial, arm, alpha)
    pairs = [(one, two) for one, two in itertools.combinations(trials.rows, 2) if one[1] == two[1]]
    f = trials.compare(pairs, estimators)
    f["mse"], f["mae"] = f["estimate"] ** 2, f["estimate"].abs()
    f["coverage"] = (1.0 * ((f["lower"] <= 0) & (f["upper"] >= 0))).where(f["width"].notna())
    note = (
        "Both arms of each experiment had the same treatment, so the true effect is zero. Coverage "
        f"is the share of {100 * (1 - alpha):g}% intervals that hold it."
    )
    return Experiments(f, trials.problems, "Negative-control experiments", [note])


@strict
def trial_replication(
    data: FrameLike,
    outcome: str,
    *,
    trial: str,
    arm: str,
    control: Hashable = None,
    estimators: Estimators | None = None,
    alpha: float = 0.05,
) -> Experiments:
    """Replace a trial's control arm with another trial's, and compare with the randomized result.

    The measures are ``pseudo_mse`` and ``pseudo_mae``, about the trial's unadjusted estimate;
    ``width``; ``estimate_agreement``, the share of estimates within the trial's interval; and
    ``regulatory_agreement``, the share in which neither result is significant or both are, in the
    same direction.

    Parameters
    ----------
    data, outcome, trial, arm, estimators, alpha
        As in `negative_control`.
    control : label, optional
        The arm to replace. By default, each arm that another trial also has.

    Examples
    --------
    >>> import cfstats as cf
    >>> check = cf.simulation.trial_replication(  # the two sources stand in for trials
    ...     cf.datasets.coronary(), "died ~ age", trial="randomized", arm="surgery", control=0
    ... )
    >>> check.summary_frame()["experiments"].tolist()
    [2, 2, 2, 2, 2]
    """
    trials = _Trials(data, outcome, trial, arm, alpha)
    arms = list(dict.fromkeys(label for _, label in trials.rows))
    if control is not None and control not in arms:
        raise CfstatsError(
            f"control={control!r} is not a level of {arm!r}.{suggest(control, arms)} Its levels "
            f"are {listing(arms)}."
        )
    pairs = [
        (one, two)
        for one, two in itertools.permutations(trials.rows, 2)
        if one[0] != two[0] and one[1] != two[1] and (one[0], two[1]) in trials.rows
        if control is None or two[1] == control
    ]
    f, own = trials.compare(pairs, estimators), {}
    itself = {"the trial itself": lambda s: TreatmentEffect(s, estimator="unadjusted").fit()}
    keys = list(zip(f["trial"], f["arm"], f["control_arm"], strict=True))
    for name, first, second in dict.fromkeys(keys):
        (row,) = trials.analyse((name, first), (name, second), itself)
        if row["refusal"] is not None:
            raise CfstatsError(str(row["refusal"]))
        own[name, first, second] = row
    rct = pd.DataFrame([own[key] for key in keys]).drop(columns=["method", "refusal"])
    gap, within = f["estimate"] - rct["estimate"], f["estimate"].between(rct["lower"], rct["upper"])
    verdicts = [np.sign(r["estimate"]) * (r["pvalue"] < alpha) for r in (f, rct)]
    f = f.join(rct.add_prefix("trial_")).assign(
        pseudo_mse=gap**2,
        pseudo_mae=gap.abs(),
        estimate_agreement=(1.0 * within).where(gap.notna()),
        regulatory_agreement=(1.0 * (verdicts[0] == verdicts[1])).where(f["pvalue"].notna()),
    )
    notes = [
        "Pseudo-errors are about the trial's own unadjusted estimate, and include its noise.",
        f"Estimate agreement: the estimate lies in the trial's {100 * (1 - alpha):g}% interval. "
        f"Regulatory agreement: at p < {alpha:g}, neither result is significant, or both are in "
        "the same direction.",
    ]
    return Experiments(f, trials.problems, "Replication of trials with external controls", notes)
