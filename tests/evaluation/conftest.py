from data_sets import layout, small_batches  # noqa: F401
