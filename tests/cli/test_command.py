import dataclasses
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from data_sets import close
from safetensors.numpy import save_file
from scipy.special import log_softmax

import fusedloss as fl
from fusedloss.cli import command
from fusedloss.losses import BY_NAME

CE = "softmax_cross_entropy"
RNG = np.random.default_rng(0)
LOGITS, LABELS = (
    RNG.integers(-40, 40, size=(30, 4)) / 8,
    RNG.integers(4, size=30),
)  # exact in 16 bits
LOSSES = -log_softmax(LOGITS, axis=1)[np.arange(30), LABELS]
PROGRAM = [sys.executable, "-m", "fusedloss", "eval"]

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a pty, sparse files and /proc")


@pytest.fixture(autouse=True)
def files(folder):
    np.save("logits.npy", LOGITS)
    np.save("labels.npy", LABELS)
    np.savez_compressed("run.npz", logits=LOGITS, labels=LABELS)
    save_file({"logits": LOGITS, "labels": LABELS}, "run.safetensors", metadata={"step": "1"})


def save_sparse(path, shape):
    np.lib.format.open_memmap(path, "w+", np.float32, shape)


def test_the_summary(capsys):
    np.save("logits.npy", [[2.0, 0.0]] * 5)
    np.save("labels.npy", [0, -100, 1, 1, 1])
    arguments = f"eval {CE} logits.npy labels.npy --ignore-index -100 --worst 2"
    assert command.run(arguments.split()) == 0
    assert capsys.readouterr().out.splitlines() == [
        "mean        1.626928",
        "sum         6.507712",
        "weight      4",
        "count       4",
        "accuracy    0.25",
        "perplexity  5.08822",
        "stderr      0.5",
        "units       4",
        "",
        "worst       loss",
        "[2]         2.126928",
        "[3]         2.126928",
    ]


def test_every_layout_gives_the_librarys_result_and_worst_samples(layout, small_batches, fields):
    loss, prediction, target, weight = layout
    np.save("prediction.npy", prediction)
    np.save("target.npy", target)
    flags = ["--worst", "5"]
    if weight is not None:
        np.save("weight.npy", weight)
        flags += ["--sample-weight", "weight.npy"]
    for name, value in dataclasses.asdict(loss).items():
        if value is not None and value is not False:
            flags += ["--" + name.replace("_", "-"), ",".join(map(str, np.ravel(value)))]
    printed = fields(loss.name, "prediction.npy", "target.npy", *flags)

    losses = loss(prediction, target, sample_weight=weight, reduction="none")
    listed = printed.pop("worst")
    largest = close(np.sort(losses, axis=None)[::-1][:5])
    assert [sample["loss"] for sample in listed] == largest
    assert [losses[*sample["index"][: losses.ndim]].item() for sample in listed] == largest
    expected = fl.evaluate(loss, prediction, target, sample_weight=weight)
    assert tuple(None if x is None else float(x) for x in printed.values()) == close(expected)


@pytest.mark.parametrize("name", BY_NAME)
def test_every_loss_runs_and_lists_its_options(name, fields, capsys):
    p, y = np.array([[0.25, 0.75], [0.5, 0.5]]), np.eye(2)
    target = {"multiclass_hinge": y.argmax(1), "gaussian_nll": y[0], "mape": y + 1}.get(name, y)
    np.savez("run.npz", p=p, y=target)
    assert fields(name, "run.npz:p", "run.npz:y")["mean"] == close(getattr(fl, name)(p, target))
    with pytest.raises(SystemExit):
        command.run(["eval", name, "--help"])
    text = capsys.readouterr().out
    assert all(f"--{f.name.replace('_', '-')}" in text for f in dataclasses.fields(BY_NAME[name]))


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("--alpha 0.25 --gamma 1", fl.SoftmaxFocal(alpha=0.25, gamma=1)),
        ("--alpha 1,2,3,4", fl.SoftmaxFocal(alpha=[1, 2, 3, 4])),
        ("--class-weight w.npy", fl.SoftmaxCrossEntropy(class_weight=[1, 2, 3, 4])),
        ("--delta inf", fl.Huber(delta=math.inf)),
        ("--squared", fl.Hinge(squared=True)),
    ],
)
def test_flags_set_options(flags, loss, fields):
    target = LABELS if hasattr(loss, "axis") else LOGITS < 1
    np.save("target.npy", target)
    np.save("w.npy", [1, 2, 3, 4])
    printed = fields(loss.name, "logits.npy", "target.npy", *flags.split())
    assert printed["mean"] == close(loss(LOGITS, target))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("file", ["x.npy", "x.npz", "x.safetensors"])
def test_every_format_in_every_type(file, dtype, fields):
    np.save("x.npy", LOGITS.astype(dtype))
    np.savez_compressed("x.npz", np.asfortranarray(LOGITS.astype(dtype)))
    save_file({"only": LOGITS.astype(dtype)}, "x.safetensors")
    assert fields(CE, file, "labels.npy")["mean"] == pytest.approx(LOSSES.mean(), rel=1e-6)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_every_integer_type_of_safetensors(dtype, fields):
    values = np.array([-1, 0, 1]).astype(dtype)
    save_file({"values": values, "zero": np.array(0.0)}, "x.safetensors")
    printed = fields("mae", "x.safetensors:values", "x.safetensors:zero")
    assert printed["sum"] == np.abs(values.astype(float)).sum()


@pytest.mark.skipif(sys.platform == "win32", reason="no colons in file names")
def test_colons_in_paths_and_names(fields):
    Path("12:30").mkdir()
    save_file({"head:0": LOGITS, "labels": LABELS}, "12:30/a:b.safetensors")
    np.save("run.npz:labels.npy", LABELS)
    printed = fields(CE, "12:30/a:b.safetensors:head:0", "run.npz:labels.npy")
    assert printed["mean"] == close(LOSSES.mean())


def test_an_empty_set(fields):
    np.save("logits.npy", LOGITS[:0])
    np.save("labels.npy", LABELS[:0])
    printed = fields(CE, "logits.npy", "labels.npy", "--worst", "3")
    assert (printed["mean"], printed["count"], printed["worst"]) == ("NaN", 0, [])


@pytest.mark.parametrize("count", [2, 4, 99])
def test_the_worst_start_with_nan_and_infinity_and_leave_out_zeros(count, fields, small_batches):
    np.savez("run.npz", x=[3, 0, np.nan, 1, 3, np.inf, 0, 4], y=0)
    printed = fields("mae", "run.npz:x", "run.npz:y", "--worst", str(count))
    expected = [(2, "NaN"), (5, "Infinity"), (7, 4), (0, 3), (4, 3), (3, 1)][:count]
    assert printed["worst"] == [{"index": [index], "loss": loss} for index, loss in expected]
    assert (printed["mean"], printed["accuracy"]) == ("NaN", None)


def test_a_bad_label_is_reported_by_its_index_in_the_file(small_batches, failure):
    np.save("labels.npy", np.where(np.arange(30) == 27, -100, LABELS))
    line = failure(CE, "logits.npy", "labels.npy")
    assert line.startswith("fusedloss: labels.npy: target[27]")
    assert "--ignore-index" in line


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("missing.npy", "No such file"),
        ("missing.npz:x", "No such file"),
        ("logits.npy:x", "leave out ':x'"),
        ("logits.pt", "numpy.save"),
        ("logits.csv", "numpy.save"),
        ("run.npz", "run.npz:NAME; it holds 'labels', 'logits'"),
        ("run.safetensors:logit", "no array 'logit'; it holds 'labels', 'logits'"),
    ],
)
def test_a_file_that_cannot_be_opened(argument, cause, failure):
    line = failure(CE, argument, "labels.npy")
    assert line.startswith(f"fusedloss: {argument.partition(':')[0]}: ")
    assert cause in line


@pytest.mark.parametrize("argument", ["logits.npy", "run.npz:logits", "run.safetensors:logits"])
@pytest.mark.parametrize("kept", [0, 5, 40, 300, -1])
def test_a_truncated_file(argument, kept, failure):
    path = Path(argument.partition(":")[0])
    path.write_bytes(path.read_bytes()[:kept])
    assert failure(CE, argument, "labels.npy").startswith(f"fusedloss: {path}: truncated")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_file_in_another_format_than_its_name_says(name, failure):
    Path(name).write_text("0.5,0.25,0.25\n" * 30)
    line = failure(CE, name, "labels.npy")
    assert line.startswith(f"fusedloss: {name}: ")
    assert "not in the" in line


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"F64"', b'"C64"', "type C64"),
        (b"[30,4]", b"[30,5]", "offsets"),
        (b"[30,4]", b"[-3,4]", "damaged"),
        (b'"shape"', b'"shade"', "damaged"),
        (b"{", b"[", "damaged"),
    ],
)
def test_a_safetensors_header_that_cannot_be_used(old, new, cause, failure):
    path = Path("run.safetensors")
    path.write_bytes(path.read_bytes().replace(old, new))
    assert cause in failure(CE, "run.safetensors:logits", "labels.npy")


@pytest.mark.parametrize("argument", ["objects.npy", "objects.npz:x"])
def test_nothing_is_unpickled(argument, failure):
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.save("objects.npy", np.array([Marker()]))
    np.savez("objects.npz", x=np.array([Marker()]))
    assert "pickled Python objects" in failure("mse", argument, "labels.npy")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("labels", "cause"), [(LABELS[1:], "(29,)"), (np.array(["cat"] * 30), "text")]
)
def test_labels_that_do_not_fit(labels, cause, failure):
    np.save("labels.npy", labels)
    line = failure(CE, "logits.npy", "labels.npy")
    assert "labels.npy" in line
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hubert a.npy b.npy", "huber"),
        ("huber a.npy b.npy --delta 0", "delta"),
        ("huber a.npy b.npy --gamma 2", "--gamma"),
        ("huber a.npy b.npy --worst 0", "--worst"),
        (f"{CE} a.npy b.npy --class-weight w.npy", "w.npy: No such file"),
    ],
)
def test_a_bad_command_line(arguments, cause, failure):
    assert cause in failure(*arguments.split(), status=2)


def test_a_terminal_without_tqdm_still_gets_the_result(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert command.run(["eval", CE, "logits.npy", "labels.npy"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("mean")
    assert "install tqdm" in err


def test_the_help_prints_in_any_encoding():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"log_cosh" in subprocess.check_output([*PROGRAM, "--help"], env=environment)


@linux
def test_a_terminal_gets_a_bar_and_ctrl_c_stops_it():
    import pty
    import termios

    save_sparse("huge.npy", (10**10,))
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    # A session leader that opens a terminal comes under its control, and so hears its Ctrl-C.
    # `preexec_fn` would run the fork handlers of every library that other tests have loaded.
    launcher = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
os.dup2(os.open({os.ttyname(theirs)!r}, os.O_RDWR), 2)
os.execv(sys.argv[1], sys.argv[1:])
"""
    process = subprocess.Popen(
        [sys.executable, "-c", launcher, *PROGRAM, "mse", "huge.npy", "huge.npy"],
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    with process, open(ours, "r+b", buffering=0) as terminal, open(theirs):
        assert b"%|" in terminal.read(1000)
        terminal.write(b"\x03")
        assert process.stdout.read() == b""
        assert process.wait() == -signal.SIGINT
        assert b"Traceback" not in terminal.read(10_000)


@linux
def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [*PROGRAM, CE, "logits.npy", "labels.npy"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@linux
def test_resident_memory_is_far_below_the_files_size():
    save_sparse("big.npy", (250_000, 1000))
    save_sparse("zeros.npy", (250_000,))
    code = f"""
from fusedloss.cli.command import run
run("eval {CE} big.npy zeros.npy --worst 3".split())
print(open("/proc/self/status").read())
"""
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert words[words.index("count") + 1] == "250,000"
    assert int(words[words.index("VmHWM:") + 1]) * 1024 < os.path.getsize("big.npy") / 4
