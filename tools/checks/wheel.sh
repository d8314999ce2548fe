#!/usr/bin/env bash
# Tries the repaired wheel, and a git URL, as a stranger would: in empty environments outside the
# checkout. The arguments go to pytest. `make check-wheel` sets PIP and PYTHON.
set -euo pipefail
project=$PWD
wheel=$(echo "$project"/wheelhouse/*.whl)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xf dist/*.tar.gz -C "$work" --strip-components 1 --wildcards '*/tests' '*/pyproject.toml'
cd "$work"

empty_environment() { "$PYTHON" -m venv --clear --without-pip venv; }
install() { "$PIP" --python venv install --quiet "$@"; }

main_job='
import numpy as np, fusedloss as fl
rng = np.random.default_rng(0)
logits, labels = rng.normal(0, 3, (200, 50257)).astype(np.float32), rng.integers(0, 50257, 200)
value, grad = fl.SoftmaxCrossEntropy().value_and_grad(logits, labels)
exact = logits.astype(np.float64), labels
np.testing.assert_allclose(value, fl.reference.softmax_cross_entropy(*exact), rtol=1e-6)
np.testing.assert_allclose(grad, fl.reference.softmax_cross_entropy_grad(*exact), rtol=1e-5)
'

size=$(stat -c %s "$wheel")
echo "== ${wheel##*/}: $size bytes"
((size <= 3 * 2 ** 20))

echo "== The wheel alone"
empty_environment
install "$wheel"
venv/bin/python -c "$main_job"'fl.show_config()'

# Processor time, which a busy machine disturbs less than it does the clock's.
timed='
import numpy, time
start = time.thread_time()
import fusedloss
print(round(1000 * (time.thread_time() - start)))
'
milliseconds=$(for _ in {1..15}; do venv/bin/python -c "$timed"; done | sort -n | sed -n 8p)
echo "== Importing it after NumPy: $milliseconds ms, the median of 15"
((milliseconds <= 30))

echo "== The sdist's tests, with the newest NumPy and the oldest"
install --group kernel-test
venv/bin/python -m pytest -q "$@"
install "$(grep -oP '^dependencies = \["\Knumpy>=[0-9.]+' pyproject.toml | sed 's/>=/==/')"
venv/bin/python -m pytest -q "$@"

echo "== Beside PyTorch and scikit-learn, each with its own threads, imported first and last"
install --upgrade --group torch numpy scikit-learn
their_jobs='
import sklearn.cluster, torch
sklearn.cluster.KMeans(3, n_init=1).fit(torch.randn(20000, 4).numpy())
torch.randn(1000, 1000).softmax(1)
'
same='
theirs = torch.nn.functional.cross_entropy(*map(torch.from_numpy, exact))
np.testing.assert_allclose(value, theirs, rtol=1e-6)
'
venv/bin/python -c "$their_jobs$main_job$their_jobs$same"
venv/bin/python -c "$main_job$their_jobs$main_job$same"

echo "== The last commit, from a git URL"
empty_environment
install "git+file://$project"
venv/bin/python -c "$main_job"'fl.show_config()'
