import numpy as np
import pytest

import fusedloss as fl


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [1, 5, 1000])
def test_ties_go_to_the_lower_index_and_negative_losses_are_ranked(n, order, small_batches):
    identity = fl.custom(lambda z, y: (z, np.ones_like(z), np.zeros_like(z)))
    values = np.random.default_rng(0).integers(-2, 3, size=(9, 8)).astype(float, order=order)
    values[3, 3], values[2, 7], values[5, 0] = np.nan, np.inf, np.inf
    listed = [index for index in np.ndindex(9, 8) if values[index] != 0]
    listed = sorted(listed, key=lambda index: -np.fmin(values[index], np.inf))[:n]
    index, losses = fl.worst(identity, values, 0.0, n)
    assert list(map(tuple, index.tolist())) == listed
    np.testing.assert_array_equal(losses, values[*index.T])


def test_weights_count_and_the_class_axis_has_no_index():
    loss = fl.SoftmaxCrossEntropy(axis=1, ignore_index=9)
    found = fl.worst(loss, np.zeros((2, 4, 2)), [[0, 9], [1, 2]], sample_weight=[[1, 5], [0, 3]])
    assert found.index.tolist() == [[1, 1], [0, 0]]
    assert found.loss == pytest.approx(np.log(4) * np.array([3, 1]))


@pytest.mark.parametrize("n", [0, -1, 2.5])
def test_n_is_a_whole_number_above_0(n):
    with pytest.raises((ValueError, TypeError), match="n must"):
        fl.worst(fl.MAE(), [1.0], 0.0, n)
