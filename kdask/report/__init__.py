"""English text, plots and HTML for a result."""
