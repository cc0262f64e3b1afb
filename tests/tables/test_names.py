import pytest

import cfstats as cf
from cfstats.tables import Names

LABELS = {
    "age": "Age",
    "stage": ("Stage", {2: "II", "a:b": "Mixed"}),
    "old": "Over 60",
    "sex": {0: "Men", 1: "Women"},
    "C(stage)[T.9]": "Last stage",
}


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("C(stage)[T.2]", "Stage: II"),
        ("C(stage, levels=[3, 2])[T.2.0]", "Stage: II"),
        ("stage[3]", "Stage: 3"),
        ("stage[T.a:b]", "Stage: Mixed"),
        ("C(stage)[T.9]", "Last stage"),
        ("old[T.True]", "Over 60"),
        ("sex[True]", "sex: Women"),
        ("age:old[T.True]", "Age \N{MULTIPLICATION SIGN} Over 60"),
        ("x:C(site)[T.2]", "x:C(site)[T.2]"),
        ("bs(age, df=3)[1]", "bs(age, df=3)[1]"),
    ],
)
def test_terms_take_the_names_of_their_parts(term, words):
    assert Names(LABELS).term(term) == words


def test_labels_must_be_a_dict():
    with pytest.raises(cf.CfstatsError, match="takes a dict"):
        Names(["Age"])
