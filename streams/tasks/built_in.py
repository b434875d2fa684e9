"""The modules that define the built-in task and trigger types.

To add a type, write a function with `@task` or `@trigger`, as a plugin would. If its module is new, list it
here. The modules are imported in this order until the wanted type is found, so the most used come first.
"""

MODULES = (
    "scripts.languages",
    "core.kv",
    "core.storage",
    "core.working_directory",
    "core.for_each_item",
    "core.http",
    "core.state",
    "core.namespace",
    "core.history",
    "scripts.dbt",
    "families.serdes.csv_reading",
    "families.serdes.csv_writing",
    "families.serdes.json",
    "families.serdes.avro",
    "families.serdes.excel_reading",
    "families.serdes.excel_writing",
    "families.serdes.parquet",
    "families.compress.archives",
    "families.compress.files",
    "families.sql.embedded",
    "families.sql.postgresql",
    "families.git.clone",
    "families.git.sync",
    "families.kafka.consume",
    "families.kafka.produce",
    "families.kubernetes.kubectl",
    "families.kubernetes.pod_create",
    "families.mail",
    "families.redis.lists",
    "families.redis.strings",
    "families.s3.objects",
    "families.slack",
    "triggers.http",
    "triggers.kafka",
    "triggers.postgresql",
    "triggers.s3",
)
