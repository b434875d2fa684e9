"""`io.kestra.plugin.redis.*`: strings and lists."""
