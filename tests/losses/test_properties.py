"""Layouts, types, weights and options in combination, and derivatives checked by differences."""

import numpy as np
from catalogue import CASES, FLOATS, every_loss
from checks import ISAS, assert_all_within, assert_close, using_isa
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from inputs import LAYOUTS, WRITABLE_LAYOUTS, ordinary

from fusedloss import reference

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
ALL_FLOATS = [np.float16, *FLOATS]

isas = st.sampled_from(ISAS)
layouts = st.sampled_from(LAYOUTS)
seeds = st.integers(0, 2**32)
reductions = st.sampled_from(["mean", "sum", "none"])


def variants(case):
    return st.sampled_from([other for other in CASES if other.name == case.name])


@st.composite
def shapes(draw):
    """A few short axes and the classes, with at most one long enough to span several blocks."""
    shape = [*draw(st.lists(st.integers(1, 5), max_size=3)), draw(st.integers(2, 20))]
    if draw(st.booleans()):
        longest = 100_000 // int(np.prod(shape))
        shape[draw(st.integers(0, len(shape) - 1))] *= draw(st.integers(1, longest))
    return tuple(shape)


def types_holding(x):
    """Every type that holds `x` exactly, if it is whole numbers."""
    with np.errstate(all="ignore"):
        return [t for t in [bool, *INTEGERS, *ALL_FLOATS] if np.array_equal(x.astype(t), x)]


@st.composite
def weights(draw, shape):
    """None, or weights on leading axes, or on all axes with some of length 1. Some are 0."""
    if not shape or draw(st.booleans()):
        return None
    if draw(st.booleans()):
        shape = shape[: draw(st.integers(1, len(shape)))]
    else:
        shape = [draw(st.sampled_from([n, 1])) for n in shape]
    weight = np.random.default_rng(draw(seeds)).uniform(-0.5, 3, shape).clip(0)
    return draw(layouts)(weight.astype(draw(st.sampled_from([*ALL_FLOATS, bool, np.int64]))))


@st.composite
def calls(draw, case):
    """A prediction, a target and the keywords of a call, each as some user might hold it."""
    shape, soft, keywords = draw(shapes()), draw(st.booleans()), {}
    z, y = ordinary(case, shape, soft=soft, seed=draw(seeds))
    # A long distribution in float16 underflows, and no longer sums to 1.
    floats = st.sampled_from(ALL_FLOATS if shape[-1] < 2000 else FLOATS)
    z = z.astype(draw(floats))
    if case.takes_labels and y.shape != z.shape and draw(st.booleans()):
        keywords["ignore_index"] = ignored = draw(st.sampled_from([-100, -1, 0, 255]))
        y = np.where(np.random.default_rng(draw(seeds)).random(y.shape) < 0.3, ignored, y)
    y = y.astype(draw(st.sampled_from(types_holding(y)) if np.all(y % 1 == 0) else floats))
    if case.has_rows:
        keywords["axis"] = axis = draw(st.integers(-z.ndim, z.ndim - 1))
        z, y = (np.moveaxis(x, -1, axis) if x.ndim == z.ndim else x for x in (z, y))
    weight = draw(weights(shape[:-1] if case.has_rows else shape))
    return draw(layouts)(z), draw(layouts)(y), weight, keywords


@every_loss()
@given(data=st.data(), isa=isas, reduction=reductions)
def test_any_input_gives_the_reference_result(case, data, isa, reduction):
    case = data.draw(variants(case))
    z, y, weight, options = data.draw(calls(case))
    dtype = np.float64 if z.dtype.itemsize == 8 else np.float32
    loss = case.loss(z.shape[options.get("axis", -1)], **options)
    keywords = {"sample_weight": weight, "reduction": reduction}
    clean = [np.array(x, np.float64, order="C") for x in (z, y)]
    expected = [*case.reference(*clean, **options, **keywords)]
    expected.append(loss.value_grad_hess(*clean, **keywords)[2])
    outputs = {
        name: data.draw(st.sampled_from(WRITABLE_LAYOUTS))(np.full(z.shape, np.nan, dtype))
        for name in data.draw(st.sets(st.sampled_from(["grad_out", "hess_out"])))
    }
    in_place = z.dtype == dtype and z.flags.writeable and data.draw(st.booleans())

    with using_isa(isa):
        value = loss(z, y, **keywords)
        results = loss.value_grad_hess(z, y, **keywords, **outputs)
        again = loss.value_and_grad(z, y, **keywords, grad_out=z if in_place else None)

    # Terms of order 1 may cancel, and the mean scales those of the derivatives down.
    floor = 1 / z.size if reduction == "mean" else 1
    for found in ([value], results, again):
        for result, wanted in zip(found, expected, strict=False):
            assert_close(result, wanted, dtype, floor if np.ndim(result) else 1)
            assert result.dtype == dtype if np.ndim(result) else np.isscalar(result) or z.ndim == 1
    assert outputs.get("grad_out", results[1]) is results[1]
    assert outputs.get("hess_out", results[2]) is results[2]
    assert (again[1] is z) == in_place


@every_loss()
@given(data=st.data(), isa=isas, reduction=reductions, seed=seeds, soft=st.booleans())
def test_derivatives_match_differences_of_the_value(case, data, isa, reduction, seed, soft):
    case = data.draw(variants(case))
    shape = data.draw(st.tuples(st.integers(1, 4), st.integers(2, 12)))
    z, y = ordinary(case, shape, soft=soft, seed=seed)
    index = tuple(data.draw(st.integers(0, n - 1)) for n in z.shape)
    weight = np.random.default_rng(seed).uniform(0.5, 2, shape[0])
    step = 1e-6 * (z[index] if case.predictions == "probabilities" else 1)

    def at(offset):
        moved = z.copy()
        moved[index] += offset
        with using_isa(isa):
            value, grad, hess = case.loss(shape[1]).value_grad_hess(
                moved, y, sample_weight=weight, reduction=reduction
            )
        return np.array([np.sum(value), grad[index], hess[index]])

    slopes, centre = (at(step) - at(-step)) / (2 * step), at(0)
    noise = 1e-14 * (1 + np.abs(centre[:2])) / step
    assert np.all(np.abs(slopes[:2] - centre[1:]) <= 1e-6 * np.abs(centre[1:]) + noise)


@st.composite
def wild_inputs(draw, case):
    """Values that Hypothesis picks to be awkward: zeros, ties, subnormals, and huge ones."""
    dtype = np.dtype(draw(st.sampled_from(FLOATS)))
    shape = (2, draw(st.integers(2, 40))) if case.has_classes else (draw(st.integers(1, 9)),)

    def floats(low, high):
        elements = st.floats(low, high, width=8 * dtype.itemsize)
        return draw(arrays(dtype, shape, elements=elements))

    reach = 32 if case.predictions == "log_means" else draw(st.sampled_from([4, 128, 1024, 2**40]))
    z = floats(-reach, reach)
    if case.predictions == "probabilities":
        z = reference.softmax(z) if case.has_classes else floats(0, 1)
    if case.has_spread:
        return np.stack([z, floats(-reach, reach)], axis=1), floats(-reach, reach)
    if case.targets == "sizes":
        return floats(2**-20 - 1, reach), floats(2**-100, reach)
    if case.targets in ("values", "teacher"):
        return z, floats(-reach, reach)
    if case.targets == "amounts":
        return z, floats(2**-30, 2**30)
    if case.takes_soft_targets and draw(st.booleans()):
        return z, reference.softmax(floats(-128, 128)) if case.has_classes else floats(0, 1)
    labels = st.integers(0, shape[-1] - 1 if case.has_classes else 1)
    return z, draw(arrays(np.int64, shape[:1], elements=labels))


@every_loss()
@given(data=st.data(), isa=isas)
def test_awkward_values_stay_within_the_bounds(case, data, isa):
    case = data.draw(variants(case))
    z, y = data.draw(wild_inputs(case))
    with using_isa(isa):
        results = case.loss(z.shape[-1]).value_grad_hess(z, y, reduction="none")
    assert_all_within(results, case.exact(z, y), case.bound(z, y))
