"""`io.kestra.plugin.jdbc.*`: PostgreSQL, MySQL, DuckDB and SQLite."""
