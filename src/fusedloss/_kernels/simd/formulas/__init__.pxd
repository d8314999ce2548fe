# The mathematics of each loss, and the table that names it.
