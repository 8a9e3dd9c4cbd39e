"""CSV and TSV files: dialect, header and column types, and reading by byte range."""
