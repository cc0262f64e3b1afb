import numpy as np
import pytest
from numpy.testing import assert_allclose

import cfstats as cf
from cfstats.simulation import TrialAndCohort, four_cases


@pytest.mark.parametrize("case", [1, 2, 3, 4])
def test_the_true_mse_is_that_of_the_potential_outcome(case):
    process = TrialAndCohort.case(case, n_cohort=400_000)
    data = process(case)
    assert_allclose(data["y"], np.where(data["a"], data["y1"], data["y0"]), atol=1e-12)
    cohort = data.query("s == 0")
    for model, predicted in (None, cohort["prediction"]), (lambda d: d["x"] ** 2, cohort["x"] ** 2):
        loss = (cohort["y1"] - predicted) ** 2
        assert abs(loss.mean() - process.true_mse(model)) < 4 * loss.sem()


def test_the_true_mse_of_a_fitted_model():
    process = TrialAndCohort.case(3)
    study = process.study(process(1))
    model = cf.TailoredModel("~ x", study, strategy=1, analysis="observational").fit()
    assert_allclose(process.true_mse(model), 2 + np.sum((model.params - 1) ** 2))


def test_each_case_biases_what_it_should():
    frame = four_cases(replicates=25, seed=1, n_jobs=1).summary_frame()
    z = (frame["bias"] / frame["bias_mcse"]).to_numpy().reshape(4, 2)  # observational, transport
    biased = np.array([[False, False], [False, True], [True, False], [True, True]])
    assert (z[biased] < -8).all() and (np.abs(z[~biased]) < 3.5).all()


def test_refusals():
    with pytest.raises(cf.CfstatsError, match="no case 5"):
        TrialAndCohort.case(5)
    with pytest.raises(cf.CfstatsError, match="mu_yu"):
        TrialAndCohort(mu_yu=np.nan)
