"""The tests that `.ci/test` leaves out unless it is given `--all` or their path.

A row is the start of a test's id after `tests/`, in which `*` matches anything. The first row that matches
counts. Its number is a rough guess at the seconds that it takes in each file, and only orders the files.
Add a row for a test that takes more than about ten seconds.
"""

SLOW = {
    # Faults, upgrades and deployments
    "system/chaos/test_run.py": 230,
    "system/chaos/test_leaderless_commit.py": 30,
    "system/chaos/test_sabotage.py": 90,
    "system/chaos/test_silent_broker.py": 30,
    "system/chaos/": 5,
    "system/upgrade/test_rolling.py": 180,
    "system/upgrade/test_manual_on_kafka.py": 90,
    "system/upgrade/": 30,
    "system/helm/test_rolling_restart.py": 120,
    "system/helm/": 30,
    "tasks/kubernetes/": 35,
    "tasks/scripts/test_ansible.py": 5,
    "system/test_packaging.py": 60,
    "ops/test_monitoring.py": 60,
    "tasks/triggers/test_kafka.py::test_replicas_share": 16,
    # Browsers
    "ui/test_installed.py": 60,
    "ui/": 40,
    # Generated input, floods and load
    "api/test_fuzzing.py": 20,
    "benchmarks/": 30,
    "engine/test_scenarios.py::test_a_kill_with_fifty_thousand": 5,
    "ops/log_replay/test_simulated.py": 30,
    "pebble/test_references.py::test_the_referenced_paths_are_enough": 10,
    "system/kafka/test_engine.py::test_a_burst_at_a_limit": 20,
    "system/kafka/test_engine.py::test_compaction_leaves_only_markers": 30,
    "tasks/scripts/test_scripts.py::test_floods_harm_only_their_tasks": 15,
    "worker/test_greedy_jobs.py::test_slow_templates_take_turns": 10,
    # An OpenID provider, from npm
    "api/auth/test_provider.py": 10,
    # Vault
    "storage/test_hashicorp.py": 10,
    # JVMs
    "tasks/java/": 40,
    # S3, on SeaweedFS
    "storage/*[s3": 10,
    "storage/test_bucket.py": 15,
    "storage/test_identity.py::test_a_bucket_is_searched": 5,
    "storage/test_identity.py::test_a_service_that_ignores": 5,
    "storage/test_sharing.py": 10,
    "tasks/*/test_s3.py": 15,
    # A broker of their own
    "api/test_replicas.py::test_with_the_broker_down": 20,
    "indexer/test_faust_indexer.py::test_one_setting_takes_both_clients": 15,
    "runtime/test_clusters.py::test_the_first_run_on_a_new_cluster": 10,
    "runtime/test_replication.py": 10,
    "runtime/test_security.py": 15,
    "server/test_on_kafka.py::test_dev_starts_its_own_kafka": 15,
    "tasks/families/test_kafka_once.py::test_the_rights": 30,
    "tasks/families/test_kafka_avro.py::test_on_a_real_registry": 15,
    # Long waits
    "api/test_history.py::test_a_history_that_is_behind": 20,
    "ops/test_status_on_kafka.py::test_a_restore_is_shown": 20,
    # Many processes
    "indexer/test_faust_indexer.py::test_sigkill_loses_and_doubles_nothing": 15,
    "indexer/test_faust_indexer.py::test_a_newer_record": 7,
    "indexer/test_restored.py::test_a_running_indexer_catches_up": 15,
    "installation/test_identities.py::test_an_installation_": 40,
    "ops/backup/test_commands.py": 15,
    "ops/log_replay/test_on_kafka.py": 25,
    "system/conformance/test_cases.py::test_on_kafka": 40,
    "system/conformance/test_dialect_2.py::test_on_kafka": 50,
    "system/conformance/test_over_http.py": 90,
    "system/kafka/test_containers.py": 30,
    "system/kafka/test_produce.py": 30,
    "system/kafka/test_obstacles.py::test_servers_outlast_newer_records": 35,
    "system/manual/test_tutorial.py": 60,
    "tasks/core/test_history.py::test_a_lone_worker_waits": 10,
    "tasks/scripts/test_dependencies.py": 10,
    "test_events.py::test_an_agent_that_raises": 5,
}

# Each of these runs a cluster of processes under load. Two at once starve each other into timeouts on two
# cores, so one worker takes them all in turn.
CLUSTERS = (
    "tests/system/chaos/test_run.py",
    "tests/system/chaos/test_sabotage.py",
    "tests/system/upgrade/test_rolling.py",
    "tests/system/helm/test_rolling_restart.py",
)
# This one fills both cores by itself, so no other test runs beside it.
ALONE = "tests/system/chaos/test_run.py::test_nothing_is_lost"
