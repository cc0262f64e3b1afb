"""An analysis that draws no random numbers does not depend on how its data are held."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cfstats as cf

pytestmark = pytest.mark.filterwarnings("ignore::cfstats.CfstatsWarning")
TERMS = "x + I(x**2) + age + I(age**2) + g"
STUDIES = {
    "binary": {"outcome": f"y ~ {TERMS}"},
    "pooled": {"outcome": "score ~ C(a) + a:x + x + g", "cluster": "site"},
    "missing": {"outcome": f"lost ~ {TERMS}"},
    "censored": {"outcome": f"Surv(time, event) ~ {TERMS}", "horizon": 3},
}
MODELS = {
    "effect": lambda s: cf.TreatmentEffect(s, estimator=["om", "ipw", "dr", "tmle"]).fit(),
    "subgroups": lambda s: cf.TreatmentEffect(s, by="g", target="treated").fit(),
    "score": lambda s: cf.Performance("risk", s, metric=["mse", "calibration_slope"]).fit(),
    "tailored": lambda s: cf.TailoredModel("~ z", s, strategy=1, analysis="joint").fit(),
    "structural": lambda s: cf.MarginalStructuralModel("~ a + z", s, analysis="joint").fit(),
}
BINARY = ["a", "s", "y", "event"]


def words(d, rng, no, yes):
    cased = [str.lower, str.upper, str.title]
    return d.assign(**{c: [cased[rng.integers(3)]([no, yes][v]) for v in d[c]] for c in BINARY})


CODINGS = {
    "numbers": lambda d, rng: d,
    "booleans": lambda d, rng: d.astype(dict.fromkeys(BINARY, bool)),
    "yes and no": lambda d, rng: words(d, rng, "no", "yes"),
    "categorical": lambda d, rng: words(d, rng, "false", "true").astype(
        dict.fromkeys(BINARY, "category")
    ),
    "labels": lambda d, rng: d.assign(a=d.a.map({0: "medical", 1: "surgery"})),
}
STORAGE = {
    "plain": lambda d: d,
    "small": lambda d: d.astype({"age": "int8", "site": "int8", "z": "float32"}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "unused levels": lambda d: d.assign(g=pd.Categorical(d.g, ["z", "a", "b", "c"])),
    "polars": lambda d: pl.from_pandas(d),
}
INDEXES = {
    "shuffled": lambda d: d.index,
    "duplicated": lambda d: np.arange(len(d)) % 7,
    "text": lambda d: d.index.astype(str),
    "two levels": lambda d: pd.MultiIndex.from_arrays([d.index % 3, d.index]),
}


@settings(
    max_examples=120,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    choice=st.tuples(
        *(st.sampled_from(list(x)) for x in (STUDIES, MODELS, CODINGS, STORAGE, INDEXES))
    ),
    unit=st.sampled_from([1e-9, 1, 1e9]),
    origin=st.sampled_from([0, 2000]),
    scale=st.sampled_from([1e-6, 1, 1000]),
    seed=st.integers(0, 100),
)
def test_results_do_not_depend_on_order_index_dtype_units_or_labels(
    messy, choice, unit, origin, scale, seed
):
    study, model, coding, storage, index = choice
    clean = messy.assign(age=(60 + 8 * messy.years).astype(int), z=(64 * messy.z).round() / 64)
    arguments = {"treatment": f"a ~ {TERMS}", "trial": "s ~ x", "weights": "w"} | STUDIES[study]
    expected = MODELS[model](cf.Study(clean, **arguments))

    rng = np.random.default_rng(seed)
    d = CODINGS[coding](clean.assign(x=(clean.x + origin) * unit, w=clean.w * scale), rng)
    d = d.iloc[rng.permutation(len(d))]
    d = STORAGE[storage](d.set_axis(INDEXES[index](d)))
    before = d.clone() if storage == "polars" else d.copy()
    treated = "surgery" if coding == "labels" else None
    found = MODELS[model](cf.Study(d, treated=treated, **arguments))

    assert (
        np.abs((found.params.to_numpy() - expected.params) / expected.bse).max(skipna=False) < 1e-5
    )
    assert_allclose(found.bse, expected.bse, rtol=1e-5, equal_nan=False)
    assert d.equals(before)


@pytest.mark.parametrize("labels", [("medical", "CABG"), (2, 1), (1, 0), ("a<b", "=1+1")])
def test_the_active_arm_may_sort_first(messy, labels):
    d = messy.assign(a=messy.a.map(dict(enumerate(labels))))
    found = cf.TreatmentEffect(
        cf.Study(d, "y ~ a * x", "a ~ x", treated=labels[1]), target="treated"
    )
    expected = cf.TreatmentEffect(cf.Study(messy, "y ~ a * x", "a ~ x"), target="treated")
    assert_allclose(found.fit().conf_int(), expected.fit().conf_int())
    assert found.rows[0].labels["strategy"] == f"{labels[1]} vs {labels[0]}"
