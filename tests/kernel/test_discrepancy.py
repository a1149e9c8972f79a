import itertools

import numpy as np
import pytest

from streamrobust.kernel import RBF, Polynomial, Subsequence, mean_embedding, mmd, two_sample_test

METHODS = ("bcd", "bcd-fast", "u-statistic")


def subsequence_features(string, length, decay):
    features = {}
    for places in itertools.combinations(range(len(string)), length):
        word = tuple(string[i] for i in places)
        features[word] = features.get(word, 0) + decay ** (places[-1] - places[0] + 1)
    norm = sum(value**2 for value in features.values()) ** 0.5
    return {word: value / norm for word, value in features.items()}


@pytest.mark.parametrize("length", [1, 2, 4])
def test_subsequence_kernel_against_its_features(length):
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("ACé😀"), size)) for size in (0, 1, 3, 5, 8, 9, 9)]
    features = [subsequence_features(string, length, 0.6) for string in strings]
    expected = np.array([[sum(a[word] * b.get(word, 0) for word in a) for b in features] for a in features])
    kernel = Subsequence(length, decay=0.6)
    np.testing.assert_allclose(kernel(strings, strings), expected)
    np.testing.assert_allclose(kernel(strings[:4], strings), expected[:4])


def test_kernels_of_vectors():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 3))
    np.testing.assert_allclose(RBF(2)(a, b), [[np.exp(-sum((x - y) ** 2) / 8) for y in b] for x in a])
    np.testing.assert_allclose(Polynomial(3, offset=2)(a, b), [[(x @ y + 2) ** 3 for y in b] for x in a])


def test_u_statistic_against_its_sums():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=9), rng.normal(2, 1, 7)

    def mean(pairs):
        return np.mean([np.exp(-((a - b) ** 2) / 2) for a, b in pairs])

    square = mean(itertools.permutations(x, 2)) + mean(itertools.permutations(y, 2))
    square -= 2 * mean(itertools.product(x, y))
    assert mmd(x, y, kernel=RBF(1), method="u-statistic") == pytest.approx(square**0.5)


@pytest.mark.parametrize("method", METHODS[:2])
def test_one_block_gives_the_distance_between_the_means(method):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)), rng.normal(1, 1, (20, 3))
    found = mmd(x, y, kernel=lambda a, b: a @ b.T, method=method, n_blocks=1)
    assert found == pytest.approx(np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)))


def test_bcd_fast_evaluates_the_kernel_only_inside_blocks():
    sizes = []

    def kernel(a, b):
        sizes.append((len(a), len(b)))
        return np.outer(a, b)

    mmd(np.arange(100.0), np.arange(100.0), kernel=kernel, method="bcd-fast", n_blocks=10, max_iter=1)
    assert sizes == [(20, 20)] * 10


def test_mean_embedding_resists_outliers():
    x = np.random.default_rng(0).normal(size=(600, 2))
    at, kernel = np.array([[0, 0], [1, 0], [1, -2]]), Polynomial(2)
    np.testing.assert_allclose(mean_embedding(x, kernel=kernel, n_blocks=1)(at), kernel(at, x).mean(axis=1))
    x[:5] = 1e4
    np.testing.assert_allclose(mean_embedding(x, kernel=kernel, random_state=0)(at), [1, 2, 6], rtol=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_level_and_power(method):
    rng = np.random.default_rng(0)
    options = {"method": method, "n_blocks": 3, "max_iter": 3, "level": 0.2, "n_permutations": 9}

    def rejections(shift, runs):
        samples = rng.normal(size=(runs, 2, 30))
        tests = [two_sample_test(x, y + shift, random_state=rng, **options) for x, y in samples]
        assert all(test.reject == (test.p_value <= 0.2) for test in tests)
        return np.mean([test.reject for test in tests])

    assert 0.08 < rejections(0, runs=100) < 0.3
    assert rejections(1.5, runs=20) >= 0.95


def test_a_list_of_kernels_is_tuned_on_strings():
    rng = np.random.default_rng(0)
    x, y = (["".join(rng.choice(words, 6)) for _ in range(60)] for words in (["AC", "GT"], ["AG", "CT"]))
    kernels = [Subsequence(1), Subsequence(2, decay=0.3)]
    result = two_sample_test(x, y, kernel=kernels, n_blocks=3, n_permutations=39, random_state=0)
    assert (result.kernel, result.reject) == (kernels[1], True)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([], [1], {}, "at least one point"),
        ([1, np.nan], [1, 2], {}, "NaN"),
        ([[1, 2]], [[1, 2, 3]], {}, "differ in shape"),
        (["ab"], ["cd"], {}, "needs a kernel"),
        ([1, 2], [1, 2], {}, "n_blocks must be a whole number from 1 to 2"),
        ([1, 2], [1, 2], {"method": "exact"}, "method must be one of"),
        ([1, 2], [1, 2], {"n_permutations": 5}, "too few"),
        ([1, 2], [1, 2], {"kernel": Subsequence(), "n_blocks": 1}, "lists of strings"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        two_sample_test(x, y, **options)
