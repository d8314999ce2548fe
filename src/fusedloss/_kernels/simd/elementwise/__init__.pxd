# The loop over elements. A formula sees only `api`.
