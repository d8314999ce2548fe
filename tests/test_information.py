"""The identities and inequalities of information theory."""

import math

import numpy as np
import pytest
from catalogue import DEFAULTS, every_float
from checks import assert_close
from inputs import ordinary
from tolerance import assert_near

import fusedloss as fl
from fusedloss import probability

pytestmark = pytest.mark.usefixtures("isa")

LOGITS, LABELS = ordinary(DEFAULTS["softmax_cross_entropy"], (25, 4))
P = np.exp(LOGITS) / np.exp(LOGITS).sum(axis=1, keepdims=True)


def test_kl_is_cross_entropy_minus_entropy():
    q = P[::-1]
    expected = probability.cross_entropy(P, q) - probability.entropy(P)
    assert_close(probability.kl_divergence(P, q), expected)
    assert_close(fl.softmax_kl(LOGITS[::-1], LOGITS, reduction="none"), expected)


def test_kl_is_not_symmetric():
    fair, biased = [0.5, 0.5], [0.9, 0.1]
    assert probability.kl_divergence(fair, biased) == pytest.approx(0.5108256237659907)
    assert probability.kl_divergence(biased, fair) == pytest.approx(0.3680642071684971)


def test_the_information_of_one_chance_in_ten():
    assert probability.information(0.1, base=2) == pytest.approx(3.3219, abs=5e-5)


def test_the_uniform_distribution_has_the_most_entropy():
    assert_close(probability.entropy(np.full(4, 0.25)), math.log(4))
    assert probability.entropy(P).max() < math.log(4)


def test_zero_log_zero():
    divergence = fl.probability.kl_divergence([0.25, 0.75, 0], [0.5, 0.5, 0])
    assert_near(divergence, 0.13081203594113696, 16)


@every_float
def test_no_divergence_is_negative(dtype):
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(5), 500).astype(dtype)
    q = np.nextafter(p, rng.integers(0, 2, p.shape).astype(dtype))
    assert fl.probability.kl_divergence(p, q).min() >= 0
    assert fl.softmax_kl(p, q, reduction="none").min() >= 0
