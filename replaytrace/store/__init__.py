"""The DuckDB index and the queries on it."""
