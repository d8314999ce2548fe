"""`compare`, `--shift`, keys, Parquet and shards, and files or output that fail midway."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_sets import close

import fusedloss as fl
from fusedloss.cli import command, parquet
from fusedloss.evaluation.totals import Totals

CE, LOSS = "softmax_cross_entropy", fl.SoftmaxCrossEntropy()
RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(12, 5, 3)), RNG.integers(3, size=(12, 5))
DOMAINS = np.array(["web", "007", "code"])[np.arange(12) % 3]

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, /dev/full and SIGBUS")


@pytest.fixture(autouse=True)
def files(folder):
    np.savez("run.npz", a=LOGITS, b=2 * LOGITS, labels=LABELS, domains=DOMAINS)


def result_of(fields):
    return tuple(fields[name] for name in fl.Result._fields)


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=5)


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, **options
    )


def test_compare(fields, capsys):
    arguments = f"{CE} run.npz:a run.npz:b run.npz:labels --shift --cluster run.npz:domains".split()
    printed = fields(*arguments, tool="compare")
    both = fl.compare(LOSS, LOGITS[:, :-1], 2 * LOGITS[:, :-1], LABELS[:, 1:], cluster=DOMAINS)
    assert list(printed) == ["a", "b", "difference", "stderr"]
    assert (*map(result_of, (printed["a"], printed["b"])), *[*printed.values()][2:]) == close(both)
    assert command.run(["compare", *arguments]) == 0
    assert capsys.readouterr().out.splitlines()[-3:] == [
        f"difference  {both.difference:.7g}",
        f"stderr      {both.stderr:.7g}",
        "units       3",
    ]


def test_weights_and_keys_shift_with_the_target(fields, small_batches):
    weights = RNG.random((12, 5))
    np.savez("more.npz", weights=weights, positions=np.arange(5)[None])
    flags = "--shift --sample-weight more.npz:weights --by more.npz:positions --worst 2"
    printed = fields(CE, "run.npz:a", "run.npz:labels", *flags.split())
    arrays, options = (LOSS, LOGITS[:, :-1], LABELS[:, 1:]), {"sample_weight": weights[:, 1:]}
    groups = fl.evaluate_by(*arrays, [[1, 2, 3, 4]], **options)
    assert result_of(printed) == close(fl.evaluate(*arrays, **options))
    assert tuple([g[field] for g in printed["groups"]] for field in groups._fields) == close(groups)
    assert [s["index"] for s in printed["worst"]] == fl.worst(*arrays, 2, **options).index.tolist()


def test_a_teacher_is_not_shifted(failure):
    assert "teacher" in failure("softmax_kl", "run.npz:a", "run.npz:b", "--shift", status=2)


def test_keys_and_names_stay_text(fields, failure, capsys):
    keys = ["007", "NaN", "", "\x1b[2J", "two\nlines", "é"]
    write_parquet("t.parquet", x=[1.0] * 6, key=keys, **{"\x1b[2J": [0] * 6})
    arguments = ["mae", "t.parquet:x", "t.parquet:x", "--by", "t.parquet:key"]
    assert [group["key"] for group in fields(*arguments)["groups"]] == sorted(keys)
    assert command.run(["eval", *arguments]) == 0
    shown = [line.split()[0] for line in capsys.readouterr().out.splitlines()[-6:]]
    assert shown == ["''", r"'\x1b[2J'", "007", "NaN", r"'two\nlines'", "é"]
    assert "\x1b" not in failure("mae", "t.parquet:y", "t.parquet:x")


def test_shards_that_are_cut_differently(fields, small_batches):
    for i, part in enumerate(np.split(LOGITS, [1, 1, 2, 3, 4, 5, 6, 7, 8, 9])):
        np.save(f"logits-{i}.npy", part)
    for i, rows in enumerate(np.split(np.arange(12), [5, 5, 7])):
        lists = pa.array(LABELS[rows].tolist(), pa.list_(pa.int16()))
        write_parquet(f"t-{i}.parquet", labels=lists, domain=DOMAINS[rows])
    printed = fields(CE, "logits-*.npy", "t-*.parquet:labels", "--by", "t-?.parquet:domain")
    assert result_of(printed) == close(fl.evaluate(LOSS, LOGITS, LABELS))
    expected = fl.evaluate_by(LOSS, LOGITS, LABELS, DOMAINS)
    assert [group["stderr"] for group in printed["groups"]] == close(expected.stderr)


def test_a_bad_value_is_reported_with_its_shard_and_its_index_there(failure, small_batches):
    labels = LABELS.copy()
    labels[9, 4] = 3
    np.save("y2.npy", labels[:7])
    np.save("y10.npy", labels[7:])
    line = failure(CE, "run.npz:a", "y*.npy", "--shift")
    assert line.startswith("fusedloss: y10.npy: target[2, 4] is 3")


def test_shards_that_cannot_be_joined(failure):
    np.save("y1.npy", LABELS)
    np.save("y2.npy", LABELS.T)
    assert failure(CE, "run.npz:a", "y*.npy").startswith("fusedloss: y2.npy: has shape (5, 12)")
    assert "no file matches" in failure(CE, "run.npz:a", "z*.npy")


def test_parquet_tables_lists_and_text_labels(fields, small_batches, monkeypatch):
    monkeypatch.setattr(parquet, "READ_SIZE", 7)
    logits, labels, names = LOGITS[:, 0], LABELS[:, 0], ["cat", "dog", "eel"]
    write_parquet(
        "t.parquet",
        **dict(zip(names, logits.T, strict=True)),
        nested=LOGITS.tolist(),
        rows=pa.FixedSizeListArray.from_arrays(logits.ravel(), 3),
        label=labels,
        animal=pa.array([names[label] for label in labels]).dictionary_encode(),
    )
    expected = close(fl.evaluate(LOSS, logits, labels))
    assert result_of(fields(CE, "t.parquet:rows", "t.parquet:label")) == expected
    assert result_of(fields(CE, "t.parquet:eel,cat,dog", "t.parquet:animal")) == expected
    assert fields("mae", "t.parquet:eel,cat", "t.parquet:cat,eel")["mean"] == 0
    assert fields("mae", "t.parquet:nested", "run.npz:a")["mean"] == 0


def test_gaps_in_parquet(fields, failure, monkeypatch):
    monkeypatch.setattr(parquet, "READ_SIZE", 2)
    write_parquet(
        "t.parquet",
        rows=[None, [1.0, 2.0], [3.0, 4.0]],
        ragged=[[1.0, 2.0], [1.0, 2.0], [3.0]],
        id=[None, 2**62, 2**62 + 1],
        weight=[0, 1, 1],
    )
    pair, by = ("mae", "t.parquet:rows", "t.parquet:rows"), ("--by", "t.parquet:id")
    assert fields(*pair)["mean"] == "NaN"
    printed = fields(*pair, *by, "--sample-weight", "t.parquet:weight")
    assert [group["key"] for group in printed["groups"]] == [2**62, 2**62 + 1]
    assert failure(*pair, *by).startswith("fusedloss: t.parquet:id: by[0] is missing")
    assert "one length" in failure("mae", "t.parquet:ragged", "t.parquet:rows")


def test_parquet_that_cannot_be_read(failure, monkeypatch):
    write_parquet("t.parquet", x=[1.0], y=[2.0])
    assert "no column 'z'; it holds 'x', 'y'" in failure("mae", "t.parquet:x,z", "t.parquet:y")
    Path("cut.parquet").write_bytes(Path("t.parquet").read_bytes()[:-9])
    assert failure("mae", "cut.parquet:x", "t.parquet:y").startswith("fusedloss: cut.parquet: ")
    monkeypatch.setitem(sys.modules, "fusedloss.cli.parquet", None)
    assert "needs pyarrow" in failure("mae", "t.parquet:x", "t.parquet:y")


def test_a_mean_of_infinity_points_to_eps(capsys):
    np.savez("run.npz", p=[[1.0, 0.0]], y=[1])
    for flags in ([], ["--eps", "1e-15"]):
        assert command.run(["eval", "log_loss", "run.npz:p", "run.npz:y", *flags]) == 0
        assert ("--eps" in capsys.readouterr().err) == (not flags)


def test_a_vast_array_of_no_samples(fields):
    np.save("x.npy", np.empty((10**15, 0)))
    assert fields("mse", "x.npy", "x.npy", "--worst", "1", "--shift")["count"] == 0


@pytest.mark.parametrize("change", ["replaced", "overwritten", "removed"])
def test_a_file_that_changes_while_it_is_read(change, failure, small_batches, monkeypatch):
    np.save("x.npy", np.zeros(50))
    os.utime("x.npy", (0, 0))
    update = Totals.update

    def meddle(totals, batch):
        update(totals, batch)
        if change == "overwritten":
            np.load("x.npy", "r+")[:] = 1
        else:
            np.save("new.npy", np.ones(50))
            os.replace(*(("new.npy", "x.npy") if change == "replaced" else ("x.npy", "gone")))

    monkeypatch.setattr(Totals, "update", meddle)
    assert failure("mae", "x.npy", "x.npy").startswith("fusedloss: x.npy: ")


@linux
def test_a_file_that_is_cut_short_under_its_map():
    np.save("x.npy", np.zeros(200_000))
    done = python("""
import os
from fusedloss.cli.command import Totals, run
update = Totals.update
Totals.update = lambda *both: os.truncate("x.npy", 200) or update(*both)
run("eval mae x.npy x.npy".split())
""")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "x.npy: a file was cut short" in done.stderr


@linux
def test_a_full_disk():
    arguments = [sys.executable, "-m", "fusedloss", "eval", "mae", "run.npz:a", "run.npz:b"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "fusedloss: standard output: No space left on device\n"


@linux
def test_memory_and_open_files_do_not_grow_with_the_rows():
    values = RNG.random(400_000)
    for name, copies in (("small", 1), ("large", 10)):
        table = pa.table({"x": np.tile(values, copies)})
        pq.write_table(table, f"{name}.parquet", 10**8, use_dictionary=False, compression=None)
        for i, part in enumerate(np.split(np.tile(values, copies), 100 * copies)):
            np.save(f"{name}-{i}.npy", part)
    done = python("""
import resource, sys
from fusedloss.cli.command import run
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
for name in ("small", "small", "large"):
    assert run(f"eval mae {name}.parquet {name}-*.npy".split()) == 0
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
""")
    assert done.returncode == 0, done.stderr
    _, small, large = map(int, done.stderr.split())
    assert (large - small) * 1024 < 9 * values.nbytes / 2
