"""Notes and fit records, and the memo that replays them."""

import pickle
import warnings

import cfstats as cf
from cfstats.ledger import FitRecord, Ledger, Note
from cfstats.memo import Memo
from cfstats.present.labels import Versus

FIT = FitRecord("treatment", "logistic regression", "a", "x")


def test_a_fit_that_a_check_made_counts_only_once_an_estimate_uses_it():
    ledger, calls = Ledger(), []
    memo = Memo(ledger)

    def weight():
        return memo("weight", lambda: memo("fit", lambda: calls.append(ledger.record(FIT))))

    ledger.apart(weight)
    assert not ledger.fits
    for analysis in ("joint", "transport"):
        ledger.within(analysis, weight)
    assert [fit.analysis for fit in ledger.fits] == ["joint", "transport"]
    assert [fit.analysis for fit in ledger.about(["joint"]).fits] == ["joint"]
    assert len(calls) == 1


def test_a_warning_is_raised_once_and_a_topic_keeps_its_first_note():
    ledger = Ledger([Note("Old.", warning=True), Note("Quiet.")])
    for detail in ("First.", "Second."):
        ledger.add(Note(detail, warning=True, topic="overlap", see="overlap()"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        ledger.announce(known=[Note("Old.")])
    assert [str(each.message) for each in caught] == ["First. See overlap()."]


def test_a_contrast_keeps_its_parts_whatever_their_text(messy):
    data = messy.assign(arm=messy["a"].map({0: "diet vs none", 1: "drug"}))
    study = cf.Study(data, "y ~ x", "arm ~ x", treated="drug")
    fit = pickle.loads(pickle.dumps(cf.TreatmentEffect(study).fit()))
    assert isinstance(label := fit.labels[0]["strategy"], Versus)
    assert label.parts == ("drug", "diet vs none")
    labels = {"drug": "Statin", "diet vs none": "Diet"}
    assert "Statin vs Diet" in str(fit.summary(labels=labels))
    assert "Statin vs Diet" in str(study.balance().summary(labels=labels))
