"""Arrays from other libraries give the NumPy array's result, or an error that names the cause."""

import fresh
import numpy as np
import pytest
from catalogue import every_loss
from checks import assert_all_close, assert_close
from inputs import ordinary
from numpy.testing import assert_array_equal

import fusedloss as fl

library = pytest.importorskip


def pandas(x):
    return library("pandas").Series(x) if x.ndim == 1 else library("pandas").DataFrame(x)


def pandas_nullable(x):
    return pandas(x).astype("boolean" if x.dtype == bool else x.dtype.name.capitalize())


def pandas_arrow(x):
    library("pyarrow")
    return pandas(x).astype(f"{x.dtype.name}[pyarrow]")


def polars(x):
    return library("polars").Series(x) if x.ndim == 1 else library("polars").from_numpy(x)


def arrow(x):
    pa = library("pyarrow")
    if x.ndim == 1:
        return pa.chunked_array([x[:2], x[2:]])
    return pa.table({str(k): column for k, column in enumerate(x.T)})


def torch(x):
    return library("torch").from_numpy(x)


def torch_view(x):
    return torch(np.repeat(x, 2, axis=0))[::2]


def jax(x):
    with library("jax").enable_x64():
        return library("jax.numpy").asarray(x)


CONTAINERS = [pandas, pandas_nullable, pandas_arrow, polars, arrow, torch, torch_view, jax]


@every_loss()
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_losses(case, container, dtype):
    z, y = ordinary(case, (7, 3) if case.has_rows else (7,), dtype)
    weight = np.linspace(0, 2, 7)
    value, grad = case.loss().value_and_grad(
        container(z), container(y), sample_weight=container(weight)
    )
    assert type(grad) is np.ndarray and grad.dtype == dtype
    assert_all_close((value, grad), case.reference(np.float64(z), y, sample_weight=weight), dtype)


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_other_functions(container):
    z = np.random.default_rng(0).normal(size=(7, 3))
    p, labels, weight = fl.reference.softmax(z), np.arange(7) % 3, np.array([1.0, 2.0, 3.0])
    assert_close(fl.softmax(container(z)), p)
    assert_close(fl.probability.entropy(container(p)), -np.sum(p * np.log(p), axis=1))
    assert_close(fl.accuracy(container(z), container(labels)), np.mean(z.argmax(1) == labels))
    assert fl.SoftmaxFocal(alpha=container(weight)) == fl.SoftmaxFocal(alpha=weight)
    assert_close(fl.logistic(z[:, 0], container(labels == 1)), fl.logistic(z[:, 0], labels == 1))


def torch_bfloat16(x):
    return torch(x).bfloat16()


def jax_bfloat16(x):
    return jax(x).astype("bfloat16")


def numpy_bfloat16(x):
    return x.astype(library("ml_dtypes").bfloat16)


def rounded_to_bfloat16(x):
    return ((np.float32(x).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


@every_loss()
@pytest.mark.parametrize("container", [torch_bfloat16, jax_bfloat16, numpy_bfloat16])
def test_bfloat16_is_computed_in_float32(case, container, isa):
    for soft in (False, True):
        z, y = map(rounded_to_bfloat16, ordinary(case, (4, 6, 21), soft=soft))
        value, grad = case.loss().value_and_grad(container(z)[:, :-1], container(y)[:, :-1])
        assert grad.dtype == np.float32
        expected = case.reference(np.float64(z)[:, :-1], y[:, :-1])
        assert_all_close((value, grad), expected, np.float32)


@pytest.mark.parametrize("container", [pandas_nullable, pandas_arrow, polars, arrow])
def test_a_missing_value_is_nan_in_a_prediction_and_an_error_in_a_label(container):
    def with_gap(values):
        if container is polars:
            return library("polars").Series([*values, None])
        if container is arrow:
            return library("pyarrow").array([*values, None])
        return container(np.array(values)).reindex(range(len(values) + 1))

    losses = fl.mse(with_gap([1.5, 2.0]), [0, 0, 0], reduction="none")
    assert_array_equal(losses, [2.25, 4, np.nan])
    for labels in ([0, 1], [False, True]):
        with pytest.raises(ValueError, match=r"target.*2"):
            fl.softmax_cross_entropy(np.zeros((3, 2)), with_gap(labels))
        assert_close(fl.logistic([0, 0, 0], with_gap(labels), sample_weight=[1, 1, 0]), np.log(2))


def test_a_frame_with_columns_of_different_types():
    frame = library("pandas").DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]})
    assert fl.mae(frame, 0, reduction="sum") == 6


@pytest.mark.parametrize("container", [pandas, polars, arrow])
def test_text_labels_are_refused(container):
    with pytest.raises((TypeError, ValueError), match=r"(?s)target.*column"):
        fl.softmax_cross_entropy(np.zeros((3, 2)), container(np.array(["cat", "dog", "cat"])))


def test_text_that_looks_like_numbers_is_still_text():
    with pytest.raises((TypeError, ValueError), match=r"(?s)target.*column"):
        fl.softmax_cross_entropy(np.zeros((2, 2)), pandas(np.array(["1", "0"])).astype("category"))


def test_a_tensor_that_requires_a_gradient_is_sent_to_the_adapter():
    with pytest.raises((TypeError, ValueError), match=r"(?s)prediction.*integrations\.torch"):
        fl.mse(library("torch").zeros(3, requires_grad=True), 0)


def test_a_tensor_on_another_device_is_refused():
    with pytest.raises((TypeError, ValueError), match=r"(?si)prediction.*cpu"):
        fl.mse(library("torch").zeros(3, device="meta"), 0)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn"])
def test_float8_is_refused(name):
    """NumPy gives the first the kind of its own floats."""
    array = np.ones(4, getattr(library("ml_dtypes"), name))
    with pytest.raises(TypeError, match=f"prediction has type {name}.*16 bits"):
        fl.mse(array, 0)
    with pytest.raises(TypeError, match=r"target .*Float8"):
        fl.mse(np.ones(4), torch(np.ones(4)).to(getattr(library("torch"), name)))


def test_a_sparse_tensor_is_refused():
    with pytest.raises(TypeError, match=r"prediction .*to_dense"):
        fl.mse(torch(np.ones(4)).to_sparse(), 0)


def test_bfloat16_in_the_other_byte_order():
    native = numpy_bfloat16(np.array([1.0, 3.0]))
    assert fl.mse(native.byteswap().view(native.dtype.newbyteorder()), 0) == 5


def test_bfloat16_cannot_take_its_own_gradient():
    z = torch_bfloat16(np.ones(4))
    with pytest.raises(TypeError, match="grad_out is bfloat16; it needs the working type, float32"):
        fl.MSE().value_and_grad(z, 0, grad_out=z)


def test_rows_in_a_list_are_read_as_they_would_be_alone():
    rows = np.array([[1.0, 2.0], [3.0, 4.0]])
    _, grad = fl.MSE().value_and_grad(list(torch_bfloat16(rows)), 0, reduction="sum")
    assert grad.dtype == np.float64
    assert_array_equal(grad, 2 * rows)
    with pytest.raises(TypeError, match=r"prediction\[0\] requires a gradient"):
        fl.mse(list(torch(rows).requires_grad_()), 0)
    with pytest.raises(ValueError, match=r"target\[1\]\[0\] is masked"):
        fl.mse(rows, list(np.ma.masked_equal(rows, 3)))


def test_a_lazily_negated_tensor_is_no_output():
    torch = pytest.importorskip("torch")
    negated = torch.zeros(2, dtype=torch.complex128).conj().imag
    with pytest.raises(ValueError, match="grad_out is a lazily negated view"):
        fl.MSE().value_and_grad([1.0, 2.0], 0, grad_out=negated)


def encoded(*chunks):
    pa = library("pyarrow")
    return pa.chunked_array([pa.array(chunk).dictionary_encode() for chunk in chunks])


WITH_A_GAP = {
    "arrow dictionary": lambda: encoded([1, None], [3]),
    "arrow table": lambda: library("pyarrow").table(dict.fromkeys("ab", encoded([1, None], [3]))),
    "arrow lists": lambda: library("pyarrow").array([[1, 1], None, [3, 3]]),
    "arrow lists of lists": lambda: library("pyarrow").array([[[1]], [[None]], [[3]]]),
    "arrow in a list": lambda: [[1, 1], encoded([1, None], [None, 2])[1:3], [3, 3]],
    "pandas categories": lambda: (
        pandas(np.array([[1, 1], [2, 2], [3, 3]]))
        .astype("category")
        .where(lambda frame: frame != 2)
    ),
    "pandas rows": lambda: library("pandas").Series([np.ones(2), None, [3, 3]]),
    "polars lists": lambda: library("polars").Series([[[1, 1]], None, [[3, 3]]]),
}


@pytest.mark.parametrize("kind", WITH_A_GAP)
def test_a_missing_value_never_becomes_a_number(kind):
    for row, expected in zip(
        fl.mse(WITH_A_GAP[kind](), 0, reduction="none"), [1, np.nan, 9], strict=True
    ):
        assert_array_equal(row, expected)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 3, 1)], ids=str)
def test_a_column_of_tensors_keeps_their_shape(axes):
    pa, stored = library("pyarrow"), np.arange(72, dtype=np.float32).reshape(3, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=[k - 1 for k in axes[1:]])
    storage = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    column, expected = pa.ExtensionArray.from_storage(kind, storage), stored.transpose(axes)
    for held in [
        column,
        pa.chunked_array([column[:1], column[1:]]),
        library("pandas").arrays.ArrowExtensionArray(column),
        library("polars").Series(column),
    ]:
        losses = fl.mae(held, 0, reduction="none")
        assert_array_equal(losses, expected, strict=True)


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"prediction is not a rectangular array.* 1 to 3"):
        fl.mse(library("pyarrow").array([[1], [2, 3, 4]]), 0)


@pytest.mark.parametrize("container", [pandas, polars, arrow])
def test_a_column_of_dates_does_not_hide_among_numbers(container):
    table = library("pyarrow").table({"a": [1.0], "b": np.array(["2020-01-01"], "M8[ms]")})
    held = {pandas: table.to_pandas(), polars: library("polars").from_arrow(table), arrow: table}
    with pytest.raises(TypeError, match="prediction"):
        fl.mse(held[container], 0)


def test_a_mask_is_found_in_any_row_of_nested_lists():
    with pytest.raises(ValueError, match=r"target\[0\]\[1\]\[0\] is masked"):
        fl.mse(np.ones((1, 2, 1)), [[[1.0], np.ma.masked_all(1)]])


def test_a_sharded_jax_array():
    library("jax")
    program = """
        import jax, numpy as np, fusedloss as fl
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
        rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
        x = jax.device_put(np.arange(4, dtype=np.float32), rows)
        print(len(x.devices()), fl.mse(x, 0, sample_weight=x))
    """
    assert fresh.run(program) == ["2", "6.0"]


def test_a_jax_tracer_is_told_that_the_kernels_cannot_be_traced():
    for transform in (library("jax").jit, library("jax").grad):
        with pytest.raises(TypeError, match=r"prediction is a JAX tracer.*cannot trace"):
            transform(lambda z: fl.mse(z, 0))(1.0)


def test_bfloat16_from_a_file_is_shown_how_to_get_its_type_back(tmp_path):
    np.save(tmp_path / "z.npy", numpy_bfloat16(np.array([1.0, 3.0])))
    loaded = np.load(tmp_path / "z.npy")
    with pytest.raises(TypeError, match=r"\.view\(ml_dtypes\.bfloat16\)"):
        fl.mse(loaded, 0)
    assert fl.mse(loaded.view(library("ml_dtypes").bfloat16), 0) == 5
