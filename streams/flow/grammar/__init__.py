"""What a flow may say, as tables: they drive the checker and give the JSON Schema."""
