"""The array-level forest against brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from cfstats.models.forest.trees import Forest, Grower, positive_mean


def sample(seed, n=240, p=3, levels=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) if levels is None else rng.integers(levels, size=(n, p)) * 1.0
    arm = rng.integers(2, size=n)
    y = x[:, 0] * arm + rng.normal(size=n)
    return x, y, arm - rng.uniform(0.3, 0.7, n), arm, rng.uniform(0.2, 3, n)


def grown(*arrays, seed=0, **options):
    options = {"n_trees": 20, "min_leaf": 3, "n_jobs": 1} | options
    return Forest(*arrays, seed=np.random.SeedSequence(seed), **options)


def leaf_of(tree, point):
    node = tree.nodes[0]
    while node["covariate"] >= 0:
        node = tree.nodes[node["link"] + int(point[node["covariate"]] > node["cut"])]
    return node["link"]


@pytest.fixture
def roles(monkeypatch):
    """The splitting and the filling rows of each tree grown, in turn."""
    seen, rows_of = [], Grower.rows_of

    def noted(self, clusters):
        seen.append(rows_of(self, clusters))
        return seen[-1]

    monkeypatch.setattr(Grower, "rows_of", noted)
    return seen


def best_gain(column, rows, y, a, arm, w, min_leaf):
    """The greatest gain of any allowed cut, and a function that scores a cut."""
    column, y, arm, w = column[rows], y[rows], arm[rows], w[rows]
    label = y - np.average(y, weights=w)
    if a is not None:
        a = a[rows] - np.average(a[rows], weights=w)
        label = a * (label - a * (w @ (a * label)) / (w @ a**2))

    def gain(cut):
        sides = column <= cut, column > cut
        for side in sides:
            counts = [side.sum()] if a is None else [arm[side].sum(), (1 - arm[side]).sum()]
            if min(counts) < min_leaf or side.sum() < int(0.05 * len(y)):
                return 0.0
        return sum((w * label)[side].sum() ** 2 / w[side].sum() for side in sides)

    return max(gain(cut) for cut in np.unique(column)), gain


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    seed=st.integers(0, 999),
    causal=st.booleans(),
    levels=st.sampled_from([None, 2, 6]),
    min_leaf=st.integers(1, 6),
    p=st.integers(1, 3),
)
def test_every_split_is_the_best_allowed_cut(seed, causal, levels, min_leaf, p):
    x, y, a, arm, w = sample(seed, p=p, levels=levels)
    arrays = (x, y, a, arm) if causal else (x, y)
    forest = grown(*arrays, weights=w, n_trees=1, min_leaf=min_leaf)
    ordered = np.argsort(forest.x, axis=1).astype(np.uint32)
    grower = Grower(forest, ordered, np.random.SeedSequence(seed))
    tree = grower.tree(len(y))
    pending = [(0, np.sort(grower.clusters[: len(y) // 2]))]
    while pending:
        index, rows = pending.pop()
        cut, covariate, _, link = tree.nodes[index]
        column = x[:, max(covariate, 0)]
        if covariate < 0 and (p > 1 or len(rows) < 2 or (causal and np.ptp(arm[rows]) == 0)):
            continue
        best, gain = best_gain(column, rows, y, a if causal else None, arm, w, min_leaf)
        if covariate < 0:
            assert best < 1e-12
            continue
        assert gain(cut) == pytest.approx(best) and best > 0
        left = column[rows] <= cut
        pending += [(link, rows[left]), (link + 1, rows[~left])]


def test_estimates_and_variances_follow_from_the_forest_weights(roles):
    x, y, a, arm, w = sample(1)
    forest = grown(x, y, a, arm, weights=w)
    trees = [tree for bag in forest.bags for tree in bag.trees]
    leaves = np.array([[leaf_of(tree, point) for point in x] for tree in trees])
    splitting, filling = np.array(roles[::2]), np.array(roles[1::2])
    for new in (None, x):
        estimate, variance = forest.predict_with_variance(new)
        np.testing.assert_array_equal(estimate, forest.predict(new))
        for i in range(12):
            used = ~(splitting | filling)[:, i] | (new is not None)
            shared = ((leaves == leaves[:, [i]]) & filling)[used]
            alpha = w * shared / np.maximum(shared.sum(axis=1, keepdims=True), 1)
            slope, level = np.polyfit(a, y, 1, w=np.sqrt(alpha.mean(axis=0)))
            assert estimate[i] == pytest.approx(slope)

            centred = a - np.average(a, weights=alpha.mean(axis=0))
            pairs = (alpha @ (centred * (y - level - slope * a))).reshape(-1, 2)
            excess = pairs.mean(axis=1) ** 2 - pairs.var(axis=1)  # between less within
            psi = positive_mean(excess.mean(), stats.sem(excess))
            assert variance[i] == pytest.approx(psi / (alpha.mean(axis=0) @ centred**2) ** 2)


def test_trees_are_honest_and_keep_clusters_whole(roles):
    x, y, a, arm, w = sample(2)
    cluster = np.arange(len(y)) % 40
    w[cluster < 4] = 0
    grown(x, y, a, arm, cluster=cluster, weights=w)
    for splitting, filling in zip(roles[::2], roles[1::2], strict=True):
        first, second = set(cluster[splitting]), set(cluster[filling])
        assert len(first) == len(second) == 9 and not first & second and min(first | second) >= 4
        np.testing.assert_array_equal(splitting, np.isin(cluster, list(first)))
        np.testing.assert_array_equal(filling, np.isin(cluster, list(second)))


def test_a_cluster_never_informs_its_own_prediction():
    x, y, *_ = sample(3)
    cluster = np.arange(len(y)) % 40
    before = grown(x, y, cluster=cluster, n_trees=50).predict()
    after = grown(x, y + 100 * (cluster == 7), cluster=cluster, n_trees=50).predict()
    np.testing.assert_array_equal(before[cluster == 7], after[cluster == 7])
    assert (after - before).max() > 1


def test_half_samples_are_drawn_evenly():
    x, y, *_ = sample(4, n=16)
    drawn = np.array([np.unpackbits(bag.drawn) for bag in grown(x, y, n_trees=2000).bags])
    together = drawn.T.astype(float) @ drawn / len(drawn)
    np.testing.assert_allclose(np.diag(together), 1 / 2, atol=0.045)
    np.testing.assert_allclose(together[np.triu_indices(16, 1)], 8 * 7 / (16 * 15), atol=0.04)


def test_one_seed_gives_one_forest_on_any_number_of_threads():
    x, y, a, arm, _ = sample(5, n=2100)
    one, three, other = (
        grown(x, y, a, arm, n_trees=300, seed=seed, n_jobs=n_jobs).predict_with_variance()
        for seed, n_jobs in [(1, 1), (1, 3), (2, 1)]
    )
    np.testing.assert_array_equal(one, three)
    assert not np.allclose(one, other)


def test_importance_weighs_the_first_four_depths():
    x, y, a, arm, _ = sample(6, n=1500)
    forest = grown(x, y, a, arm)
    counts = np.zeros((4, 3))
    pending = [(tree, 0, 0) for bag in forest.bags for tree in bag.trees]
    while pending:
        tree, index, depth = pending.pop()
        node = tree.nodes[index]
        if node["covariate"] >= 0 and depth < 4:
            counts[depth, node["covariate"]] += 1
            pending += [(tree, node["link"] + side, depth + 1) for side in (0, 1)]
    shares = counts / counts.sum(axis=1, keepdims=True)
    expected = np.average(shares, axis=0, weights=[1, 1 / 4, 1 / 9, 1 / 16])
    np.testing.assert_allclose(forest.importance(), expected)
    assert expected.argmax() == 0


@pytest.mark.parametrize("estimate", [-6.0, -0.5, 0.0, 3.0])
def test_positive_mean_is_a_posterior_mean(estimate):
    density = stats.norm(estimate, 2).pdf
    expected = integrate.quad(lambda v: v * density(v), 0, 40)[0] / stats.norm(estimate, 2).sf(0)
    assert positive_mean(np.array(estimate), np.array(2.0)) == pytest.approx(expected)
