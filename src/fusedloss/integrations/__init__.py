"""Adapters for other libraries: `torch`, `lightgbm`, `xgboost` and `sklearn`.

Import the one you need. Nothing else in fusedloss imports these libraries.
"""
