"""Runs a script in a new interpreter, for what a process can do only once or may not survive."""

import os
import subprocess
import sys
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux")


def run(*scripts, **variables):
    """The words that the scripts print. They see only the thread and ISA settings given here."""
    settings = ("OMP_NUM_THREADS", "FUSEDLOSS_ISA")
    inherited = {name: value for name, value in os.environ.items() if name not in settings}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, scripts))],
        env=inherited | {"OPENBLAS_NUM_THREADS": "1"} | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
