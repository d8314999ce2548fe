"""Pickles made by earlier releases open, and give the numbers that they gave there."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from stored_objects import numbers

import fusedloss as fl

STORED = {}
for path in sorted(Path(__file__).parent.glob("*.zip")):
    with zipfile.ZipFile(path) as archive:
        STORED |= {(path.stem, name): archive.read(name) for name in archive.namelist()}
NAMES = [(release, name[:-7]) for release, name in STORED if name.endswith(".pickle")]


# The other libraries warn of models from their own earlier versions.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("release", "name"), NAMES)
def test_a_stored_object_gives_the_same_numbers(release, name):
    if name == "module":
        pytest.importorskip("torch")
    pickled, expected = STORED[release, f"{name}.pickle"], STORED[release, f"{name}.json"]
    stored_again = pickle.dumps(pickle.loads(pickled))
    for each in (pickled, stored_again):
        tolerance = 1e-5 if name.startswith("model") else 1e-11  # trees grow in float32
        assert_allclose(numbers(name, each), json.loads(expected), rtol=tolerance, atol=1e-15)


def test_stored_values_equal_new_ones():
    def load(name):
        return pickle.loads(STORED["0.1.0", f"{name}.pickle"])

    assert load("loss/Huber/options") == fl.Huber(delta=0.3)
    assert load("penalty") == fl.Penalty(l1=0.01, l2=0.1)
    total = fl.Accumulator(fl.Huber())
    total.merge(load("accumulator/Huber"))
    assert total.result().mean == load("result/Huber").mean
    for release, name in NAMES:
        if release == "0.1.0" and name != "module":
            assert repr(load(name))
