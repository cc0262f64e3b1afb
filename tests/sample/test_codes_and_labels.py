"""Codes that are numbers, labels that a part of the data lacks, and text that is bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore")


def crude(d, outcome):
    return cf.TreatmentEffect(cf.Study(d, f"{outcome} ~ 1", "a ~ 1"), estimator="dr").fit().params


def test_a_computed_change_is_no_coded_column(messy):
    d = messy.assign(change=messy.y - messy.event, coded=(messy.y + 1).mask(messy.index < 9, 9))
    means = d.groupby("a").change.mean()
    for outcome in ("I(y - event)", "np.sign(y - event)", "I(change)"):
        assert_allclose(crude(d, outcome), means[1] - means[0])
    for outcome in ("I(coded - 1)", "as.numeric(coded)"):
        for data in (d, d.astype({"coded": "Int64"})):
            with pytest.raises(cf.CfstatsError, match=r"'coded' has the values 1, 2, 9"):
                crude(data, outcome)


@pytest.mark.parametrize("score", ["y - event", "10 * y"])
def test_did_has_a_cure_that_takes_codes_as_numbers(messy, score):
    d = messy.assign(v=messy.eval(score), period=messy.index % 2 + 1, first=2 * messy.a)
    layout = {"time": "period", "first_treated": "first"}
    with pytest.raises(cf.CfstatsError, match=r"write I\(v\) on the left side"):
        cf.DiD("v ~ 1", d, **layout)
    expected = d.groupby(["a", "period"]).v.mean() @ np.array([1, -1, -1, 1])
    for outcome in ["I(v)", "I(y - event)"] if "event" in score else ["I(v)"]:
        assert_allclose(cf.DiD(f"{outcome} ~ 1", d, **layout).fit().params, expected)


def test_a_part_may_lack_a_code_that_the_whole_study_has(messy):
    d = messy.assign(k=messy.cause.mask(messy.index == 0, 9))
    d = d.assign(flag=d.k.isin([1, 9]))
    study = cf.Study(d, "y ~ x", "a ~ x")
    part = next(half for half in study.split() if 9 not in half.data.k.to_numpy())

    def answers(term):
        def tailored(train):
            return cf.TailoredModel(f"~ {term}", train, strategy=1).fit()

        rule = cf.Strategy(term)
        count = study.replace(outcome="count ~ x", family="poisson", offset=f"ifelse({term}, 1, 0)")
        fits = [
            cf.cross_validate(tailored, study, strategy=1, estimator="ipw"),
            tailored(part),
            cf.TreatmentEffect(part, strategy=rule, versus=0, estimator="ipw").fit(),
            cf.TreatmentEffect(part.replace(outcome=f"y ~ {term}")).fit(),
            cf.Performance("risk", part, loss_model=f"~ {term}", strategy=1).fit(),
            *(cf.TreatmentEffect(half).fit() for half in count.split()),
        ]
        return np.concatenate([fit.params for fit in fits])

    assert_allclose(answers("I(k in [1, 9])"), answers("flag"), atol=1e-8)
    with pytest.raises(cf.CfstatsError, match="8, which no row has"):
        cf.TailoredModel("~ I(k in [1, 8])", part, strategy=1)


@pytest.mark.parametrize(
    "term",
    [
        "cause in [1,2]",
        "cause in[1, 2]",
        "cause not in [0]",
        "cause %in% c(1, 2)",
        "cut(cause, [-1, 0, 2])[T.(0,2]]",
        "C(flag)[T.True]",
    ],
)
def test_target_means_tells_a_list_from_a_level(messy, term):
    d = messy.assign(flag=messy.cause > 0)
    found, expected = (
        cf.TreatmentEffect(cf.Study(d, "y ~ x", "a ~ 1", target_means={key: 0.4})).fit().params
        for key in (term, "flag")
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_bytes_are_shown_as_text(messy, encoding):
    text = messy.assign(
        t=np.where(messy.s, "current", "l\N{LATIN SMALL LETTER E WITH ACUTE}ger"),
        a=np.where(messy.a, "drug", "placebo"),
    )
    sas = text.assign(t=text.t.str.encode(encoding), a=text.a.str.encode(encoding))

    def shown(d, word):
        study, labels = cf.Study(d, "y ~ t", "a ~ t", treated=word), {"a": {word: "Drug"}}
        return [
            str(cf.table_one("t", d, by="a", labels=labels)),
            cf.table_one("t", d, by="a").summary_frame().to_csv(),
            str(cf.TreatmentEffect(study, by="t").fit().summary(labels=labels)),
            str(cf.TailoredModel("~ t", study, strategy=word).fit().summary()),
            str(study.balance().summary()),
        ]

    assert shown(sas, b"drug") == shown(sas, "drug") == shown(text, "drug")
