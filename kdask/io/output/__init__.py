"""Writers of labels, results and reports."""
