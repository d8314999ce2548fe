# The loop over rows of classes. A formula sees only `api`.
