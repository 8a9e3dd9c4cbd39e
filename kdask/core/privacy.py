"""The limit that keeps single rows out of saved results and reports."""

# Minimum number of rows behind a stored statistic, word, density bin or imputation donor.
MIN_GROUP_ROWS = 5
