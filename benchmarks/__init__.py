"""Races between fusedloss and its peers. Run `python -m benchmarks --help`."""
