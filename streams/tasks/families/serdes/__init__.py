"""`io.kestra.plugin.serdes.*`: CSV, JSON, Avro, Parquet and Excel, to and from Ion."""
