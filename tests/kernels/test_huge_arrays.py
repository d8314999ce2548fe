"""Indices past 32 bits. Zeros that are never written take no memory."""

import numpy as np
import pytest
from catalogue import every_loss
from checks import assert_all_close
from inputs import ordinary
from tolerance import assert_near

import fusedloss as fl

HUGE = 2**31 + 1001


@pytest.fixture(scope="module")
def huge_bytes():
    x = np.zeros(HUGE, np.uint8)
    x[[5, -1]] = 1, 30
    return x


def test_huge_count_of_elements(huge_bytes):
    assert fl.mse(huge_bytes, 0) == 901 / HUGE


def test_huge_index_in_an_error(huge_bytes):
    with pytest.raises(ValueError, match=rf"target\[{HUGE - 1}\]"):
        fl.hinge(np.broadcast_to(np.float32(0), HUGE), huge_bytes)


def test_huge_row_and_label(huge_bytes):
    expected = np.log1p((HUGE - 2 + np.e) / np.exp(30))
    assert fl.softmax_cross_entropy(huge_bytes, HUGE - 1) == pytest.approx(expected, rel=1e-14)


@every_loss()
@pytest.mark.parametrize("axis", [0, 1])
def test_huge_strides(case, axis, isa):
    z, y = ordinary(case, (3, 3), np.float32)
    expected = case.loss().value_and_grad(z, y)
    far_apart = np.zeros((3, 2**29 + 1), np.float32)[:, :3].swapaxes(0, axis)[:, : z.shape[1]]
    far_apart[...] = z
    assert_all_close(
        case.loss().value_and_grad(far_apart, y, grad_out=far_apart), expected, z.dtype
    )


def test_more_logits_than_a_32_bit_index_reaches():
    row = np.linspace(-2, 2, 2**15, dtype=np.float32)
    labels = np.full(2**16 + 1, 5)
    labels[-1] = 2**15 - 1
    first, last = (fl.reference.softmax_cross_entropy(np.float64(row), k) for k in labels[[0, -1]])
    losses = fl.softmax_cross_entropy(
        np.broadcast_to(row, (len(labels), len(row))), labels, reduction="none"
    )
    assert_near(losses, np.where(labels == 5, first, last), 16, np.float32)
