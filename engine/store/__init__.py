"""Results: run folders, and the one DuckDB file that they are committed into."""
