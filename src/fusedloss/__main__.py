"""`python -m fusedloss`, the same as the `fusedloss` command."""

from fusedloss.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
