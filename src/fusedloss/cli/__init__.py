"""The `fusedloss` command."""

from fusedloss.cli.command import main

__all__ = ["main"]
