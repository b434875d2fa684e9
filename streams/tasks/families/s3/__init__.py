"""`io.kestra.plugin.aws.s3.*` and `io.kestra.plugin.minio.*`."""
