"""Everything that is written to a topic or a table. These formats only grow: a new field needs a default."""
