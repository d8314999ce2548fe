"""Races between fusedloss and its peers. Run `python -m benchmarks --help`."""

from pathlib import Path

CACHE = Path(__file__).parents[1] / ".benchmark_cache"  # compiled code, kept between runs
