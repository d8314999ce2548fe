"""Races between fusedloss and its peers. Run `python -m benchmarks --help`."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = ROOT / ".benchmark_cache"  # compiled code, kept between runs
