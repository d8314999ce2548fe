import os
import time
import tracemalloc

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from dask.callbacks import Callback
from data_sets import LAYOUTS, close, keys_for
from distributed import Client, LocalCluster

import fusedloss as fl
from fusedloss.evaluation.totals import Totals

CE = fl.SoftmaxCrossEntropy()
RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(240, 10)), RNG.integers(10, size=240)


def whole():
    return close(fl.evaluate(CE, LOGITS, LABELS))


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    # The scheduler serves health checks over HTTP even with no dashboard.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.mark.parametrize("chunks", [(3, 4, 2), (-1, 2, None), (4, None, None), (None, 3, None)])
def test_any_chunks_give_the_result_of_one_call(layout, chunks):
    """None leaves an argument as a NumPy array."""
    loss, *arrays = layout
    prediction, target, weight = (
        array if array is None or size is None else da.from_array(array, chunks=size)
        for array, size in zip(arrays, chunks, strict=True)
    )
    expected = fl.evaluate(loss, arrays[0], arrays[1], sample_weight=arrays[2])
    assert fl.evaluate(loss, prediction, target, sample_weight=weight) == close(expected)


def every_tool(loss, prediction, target, weight, by, cluster):
    results = (
        fl.evaluate_by(loss, prediction, target, by, sample_weight=weight),
        fl.evaluate_by(loss, prediction, target, by, sample_weight=weight, cluster=cluster),
        fl.compare(loss, prediction, prediction**2, target, sample_weight=weight),
        fl.worst(loss, prediction, target, sample_weight=weight),
    )
    if loss.takes == "values":
        return results
    return *results, fl.calibration(loss, prediction, target, sample_weight=weight)


@pytest.mark.parametrize("name", ["padding and class weights", "first axis", "scalar target"])
def test_every_tool_gives_the_result_of_numpy(name):
    loss, *arrays = *LAYOUTS[name], *keys_for(LAYOUTS[name])
    chunked = [None if array is None else da.from_array(array, chunks=3) for array in arrays]
    assert every_tool(loss, *chunked) == close(every_tool(loss, *arrays), 1e-12)


def test_every_tool_on_a_cluster(client):
    hidden, labels = LOGITS.reshape(12, 20, 10), LABELS.reshape(12, 20)
    bound = fl.LinearCrossEntropy().bind(np.eye(10))
    arrays = hidden, labels, np.ones(12), np.array([["a", "b"] * 10]), np.arange(12) % 5
    chunked = [da.from_array(array, chunks=10) for array in arrays]
    assert every_tool(bound, *chunked) == close(every_tool(CE, *arrays), 1e-12)
    logits = LOGITS + 2 * np.eye(10)[LABELS]
    expected = close(fl.fit_temperature(logits, LABELS), 1e-10)
    assert fl.fit_temperature(da.from_array(logits, chunks=120), LABELS) == expected


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_a_dask_data_frame_is_matched_by_name():
    import dask.dataframe as dd

    columns = {"dog": [0.1, 0.9, 0.5], "cat": [0.9, 0.1, 0.5], "animal": ["cat", "dog", "cat"]}
    frame = dd.from_dict(columns, npartitions=2)
    groups = fl.evaluate_by(fl.LogLoss(), frame[["dog", "cat"]], frame.animal, frame.animal)
    assert groups.key.tolist() == ["cat", "dog"]
    assert groups.sum == close(-np.log([0.45, 0.9]))
    assert fl.evaluate(fl.MAE(), frame[["dog", "cat"]], frame[["cat", "dog"]]).mean == 0


def test_an_accumulator_takes_dask_arrays_too():
    total = fl.Accumulator(CE)
    total.update(da.from_array(LOGITS[:100], chunks=30), list(LABELS[:100]))
    total.update(LOGITS[100:], LABELS[100:])
    assert total.result() == whole()


@pytest.mark.parametrize("rows", [slice(0), slice(50, 51), slice(70, 200, 3)])
def test_unknown_chunk_sizes_and_empty_chunks(rows):
    keep = np.zeros(240, bool)
    keep[rows] = True
    logits = da.from_array(LOGITS, chunks=(30, 4))[da.from_array(keep, chunks=30)]
    labels = da.from_array(LABELS, chunks=50)[da.from_array(keep, chunks=50)]
    expected = close(fl.evaluate(CE, LOGITS[keep], LABELS[keep]))
    assert fl.evaluate(CE, logits, labels) == expected
    assert fl.evaluate(CE, logits.rechunk({1: -1}), labels) == expected
    assert np.isnan(labels.size)


def test_columns_of_a_dask_data_frame():
    import dask.dataframe as dd

    frame = dd.from_dict({"forecast": LOGITS[:, 0], "actual": LOGITS[:, 1]}, npartitions=5)
    expected = np.abs(LOGITS[:, 0] - LOGITS[:, 1]).mean()
    assert fl.evaluate(fl.MAE(), frame.forecast, frame.actual).mean == close(expected)


def test_a_delayed_value_is_refused():
    with pytest.raises(TypeError, match="from_delayed"):
        fl.evaluate(CE, dask.delayed(LOGITS), LABELS)


def test_shapes_are_checked_before_anything_runs():
    with pytest.raises(ValueError, match=r"\(239,\)"):
        fl.evaluate(CE, da.from_array(LOGITS, chunks=30), LABELS[1:])


def test_a_memory_map_beside_a_dask_array_is_not_copied(tmp_path):
    logits = np.memmap(tmp_path / "logits", np.float32, "w+", shape=(20_000, 1000))
    tracemalloc.start()
    result = fl.evaluate(CE, logits, da.zeros(20_000, dtype=int, chunks=5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.perplexity == pytest.approx(1000, rel=1e-5)
    assert peak < logits.nbytes / 10


def test_joining_the_class_axis_keeps_blocks_small(monkeypatch):
    sizes = []
    monkeypatch.setattr(Totals, "update", lambda _, batch: sizes.append(batch.prediction.nbytes))
    with dask.config.set({"array.chunk-size": 2000}):
        fl.evaluate(CE, da.from_array(LOGITS, chunks=(240, 1)), LABELS)
    assert sum(sizes) == LOGITS.nbytes
    assert max(sizes) <= 2000


def test_totals_are_added_in_a_tree():
    fan_in = []
    with Callback(start_state=lambda _, s: fan_in.extend(map(len, s["dependencies"].values()))):
        assert fl.evaluate(CE, da.from_array(LOGITS, chunks=(1, 10)), LABELS) == whole()
    assert 1 < max(fan_in) <= 16


def test_a_local_scheduler_draws_a_bar(capsys):
    assert fl.evaluate(CE, da.from_array(LOGITS, chunks=30), LABELS, progress=True) == whole()
    assert "task/s" in capsys.readouterr().err


def test_a_cluster_takes_different_chunks_and_draws_a_bar(client, capsys):
    logits, labels = da.from_array(LOGITS, chunks=(50, 3)), da.from_array(LABELS, chunks=37)
    assert fl.evaluate(CE, logits, labels) == whole()
    assert fl.evaluate(CE, logits.persist(), labels, progress=True) == whole()
    assert "block/s" in capsys.readouterr().err


@pytest.mark.parametrize("progress", [False, True])
def test_a_worker_reports_a_bad_label_by_its_index_in_the_whole_array(client, progress):
    labels = LABELS.reshape(12, 20).copy()
    labels[9, 17] = 10
    logits = da.from_array(LOGITS.reshape(12, 20, 10), chunks=(5, 6, 10))
    with pytest.raises(ValueError, match="target") as error:
        fl.evaluate(CE, logits, da.from_array(labels, chunks=7), progress=progress)
    assert error.value.index == (9, 17)


def test_no_block_reaches_the_client(client):
    logits = da.random.default_rng(0).random((8000, 2000), chunks=(2000, 1000)).persist()
    tracemalloc.start()
    result = fl.evaluate(CE, logits, da.zeros(8000, dtype=int, chunks=3000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.count == 8000
    assert peak < logits.blocks[0, 0].nbytes / 2


def test_workers_start_no_threads_even_if_allowed_more(client):
    def thread_count():
        return psutil.Process().num_threads()

    client.run(fl.set_num_threads, 16)
    before = client.run(thread_count)
    logits = da.random.default_rng(0).random((16_000, 1000), np.float32, chunks=(4000, 1000))
    fl.evaluate(CE, logits, np.zeros(16_000, int))
    after = client.run(thread_count)
    assert all(after[worker] < before[worker] + 4 for worker in before)  # Dask starts a few


def test_losing_a_worker_changes_nothing(client, tmp_path):
    def read(block):
        """Stand for a slow read. The worker that reads its sixth block first dies doing so."""
        with (tmp_path / str(os.getpid())).open("a") as log:
            log.write(".")
            is_sixth = log.tell() == 6
        time.sleep(0.01)
        if is_sixth and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return block

    logits = da.from_array(LOGITS, chunks=(10, 10))
    undisturbed = fl.evaluate(CE, logits, LABELS)
    assert fl.evaluate(CE, logits.map_blocks(read, meta=LOGITS[:0]), LABELS) == undisturbed
    assert (tmp_path / "died").exists()
    assert undisturbed == whole()


def test_a_masked_entry_is_reported_by_its_index_in_the_whole_array():
    labels = np.ma.array(LABELS, mask=np.arange(240) == 100)
    with pytest.raises(ValueError, match=r"target\[100\] is masked"):
        fl.evaluate(CE, da.from_array(LOGITS, chunks=(30, 10)), da.from_array(labels, chunks=30))
