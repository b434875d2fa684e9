"""`io.kestra.plugin.compress.*`: compressed files and archives."""
