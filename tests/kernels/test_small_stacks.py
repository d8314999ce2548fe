"""musl gives a new thread 128 KiB of stack, where glibc gives 8 MiB."""

from pathlib import Path

from fresh import linux_only, run

SCRIPT = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, fusedloss as fl
    from catalogue import CASES
    from checks import ISAS, using_isa
    from inputs import ordinary
    from teams import using_threads

    def call_all():
        for case in {case.name: case for case in CASES}.values():
            for shape in (2000, 7), (1, 300_000 if case.has_classes else 7):
                z, y = ordinary(case, shape, np.float32)
                for isa in ISAS:
                    with using_isa(isa):
                        case.loss(shape[1]).value_and_grad(z[:, ::-1], y)
        fl.softmax(np.ones((600_000, 7), np.float32))  # streamed
        x = np.ones((40_000, 3))
        fl.evaluate_by(fl.MSE(), x, 0, np.arange(len(x)) % 5)
        fl.LinearRisk(x, x[:, 0], fl.MSE()).value_and_grad(np.zeros(4))
        return "done"

    fl.evaluate_by(fl.MSE(), [0.0], [0.0], [0]), fl.LinearRisk  # Python's imports may not fit
    threading.stack_size(128 * 1024)
    with using_threads(2, "openmp"), ThreadPoolExecutor(1) as pool:
        print(pool.submit(call_all).result())
"""


@linux_only
def test_calls_fit_small_stacks():
    here = Path(__file__).parent
    paths = f"import sys; sys.path += [{str(here)!r}, {str(here.parent)!r}]"
    assert run(paths, SCRIPT, OMP_STACKSIZE="128K") == ["done"]
