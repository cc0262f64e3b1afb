import numpy as np
import pandas as pd
import pytest

import cfstats as cf


@pytest.fixture
def make_long():
    """A study of the simulated cohort, with any argument changed."""

    def make(data=None, **changes):
        given = {
            "outcome": "Event(event) ~ marker + age + male",
            "treatment": "treated ~ marker + age",
            "unit": "id",
            "time": "period",
            "horizon": 4,
        }
        given |= changes
        given.setdefault("cause", 1 if given["outcome"].startswith("Event(event)") else None)
        return cf.LongStudy(cf.datasets.sustained(800, 4, 7) if data is None else data, **given)

    return make


@pytest.fixture(scope="session")
def rich():
    """Simulated: two sources, both kinds of loss, three doses, and outcomes at the end."""
    rng = np.random.default_rng(3)
    parts = [cf.datasets.sustained(700, 4, seed, confounding=c) for seed, c in ((1, 0.5), (2, 0))]
    data = pd.concat([part.assign(s=s, id=part["id"] + 700 * s) for s, part in enumerate(parts)])
    leaves = pd.Series(rng.random(len(data)) < 0.04).groupby(data["id"].to_numpy())
    data = data[(leaves.cumsum() - leaves.obj == 0).to_numpy()].reset_index(drop=True)
    count = len(data)
    score = data["marker"] - 0.5 * data["treated"] + rng.normal(size=count)
    return data.assign(
        score=score.mask(rng.random(count) < 0.1),
        high=(1.0 * (score > 0)).mask(rng.random(count) < 0.1),
        dose=np.array(["none", "low", "high"])[data["treated"] * rng.integers(1, 3, count)],
        clinic=data["id"] % 60,
        w=rng.uniform(0.5, 2, 1400)[data["id"]],
    )
