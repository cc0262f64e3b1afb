"""The randomization test for a study in which one unit alone is treated:

    p = (the count of units j with |T_j| >= |T_treated|) / (the count of units)

T_j is the statistic had unit j been the treated one. Under no effect and exchangeable units, the
treated one's statistic is equally likely to have any rank.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..errors import plural


def one_treated(statistics: Any, noun: str, tested: str, how: str) -> tuple[float, str]:
    """The p-value and its warning, from each unit's statistic with the treated one's first.

    A placebo that could not be estimated is NaN, and counts as extreme, which is conservative.
    """
    sizes = np.abs(statistics)
    pvalue = float(np.mean(~(sizes < sizes[0] * (1 - 1e-9))))
    return pvalue, (
        f"Only one {noun} is treated, so the standard errors, intervals and p-values cannot be "
        f"trusted. The permutation p-value for {tested} is {pvalue:.3f}, from giving "
        f"the treatment to each of {plural(len(sizes), noun)} in turn{how}."
    )
