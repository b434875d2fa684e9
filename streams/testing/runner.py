"""Finds test files and runs their tests, for `headrace test` and the fixture `flow_tests`."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from streams.engine.effects import Settings
from streams.engine.records.base import MAIN_TENANT
from streams.flow.problems import did_you_mean
from streams.storage import Keyring
from streams.testing.checking import faults_of
from streams.testing.harness import Harness
from streams.testing.junit import Result
from streams.testing.offline_catalog import OfflineCatalog
from streams.testing.suites import read_suites
from streams.user_files import BadFile
from streams.user_files.config import CONTAINER_ENGINES, DATA_DIR_DEFAULT, Config, template_settings
from streams.user_files.flows import is_test_file, load_paths, yaml_files


def run_tests(
    paths: Sequence[Path],
    flows: Sequence[Path],
    config: Config,
    container_engine: str = "auto",
    allow_container: Sequence[str] = (),
    allow_process_fallback: bool = False,
    private_paths: Sequence[Path] = (),
) -> Iterator[Result]:
    """Raises BadFile before the first result if any test or flow cannot be read."""

    @cache
    def catalog_of(*places: Path) -> OfflineCatalog:
        return OfflineCatalog(load_paths(places, config), config.plugin_defaults)

    if not (files := yaml_files(paths, is_test_file)):
        raise BadFile(f"there is no .test.yaml file in {', '.join(map(str, paths))}")
    read = [suite for file in files for suite in read_suites(file)]
    suites = [(each, catalog_of(*(flows or [each.file.parent]))) for each in read]
    for each, catalog in suites:
        if each.suite.flow not in catalog.names:
            advice = did_you_mean(each.suite.flow, catalog.names) or "name its folder with --flows"
            raise BadFile(f"{each.where(('flow',))}: there is no flow {each.suite.flow}; {advice}")
    # The machine's own ENV_ variables would make a test pass here and fail there.
    server, cipher = template_settings(config), Keyring([Keyring.generate_key()])
    topics = config.writable_topics or {MAIN_TENANT: ["*"]}  # No test writes to a topic.
    settings = Settings(
        cipher=cipher, globals=server["globals"], kestra=server["kestra"], writable_topics=topics
    )
    with TemporaryDirectory(prefix="headrace-") as scratch:
        for each, catalog in suites:
            harness = Harness(
                catalog,
                settings,
                Path(scratch),
                None,
                CONTAINER_ENGINES[container_engine],
                tuple(allow_container),
                allow_process_fallback,
                (*private_paths, DATA_DIR_DEFAULT.absolute()),
                config.pods,
                config.plugin_configurations,
            )
            flow = each.suite.flow
            for number, case in enumerate(each.suite.tests):
                began = perf_counter()
                faults = faults_of(harness, catalog.names[flow], case)
                failures = [f"{each.where(('tests', number, *path))}: {text}" for path, text in faults]
                yield Result(each.file, flow, case.name, perf_counter() - began, failures)
