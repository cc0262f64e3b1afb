"""ns(), rcs() and poly() against R, as stored by r_bases.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cfstats.design import Formula, build_design

SHAPES = {
    "small": np.arange(1, 41) ** 2 / 16,
    "large": np.arange(1, 201) ** 2 / 400,
    "heaped": np.maximum(np.arange(1, 201) - 90, 0),
    "capped": np.clip(np.arange(1, 201) - 30, 0, 130),
    "few": np.tile([0, 1, 2, 4, 8, 16], 10),
}
STORED = pd.read_csv(Path(__file__).with_name("r_bases.csv"))
STORED = STORED.query("shape != 'version'").set_index(["shape", "term"])["values"]


@pytest.mark.parametrize(("shape", "term"), STORED.index)
def test_bases_are_rs(shape, term):
    design, _ = build_design(Formula(f"0 + {term}", ["x"]), pd.DataFrame({"x": SHAPES[shape]}))
    found = design.matrix(pd.DataFrame({"x": [-5, 3.3, 40, 150]}))
    expected = np.array(STORED[shape, term].split(), dtype=float)
    np.testing.assert_allclose(found.ravel(), expected, rtol=1e-9, atol=1e-10)
