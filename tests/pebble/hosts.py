"""Hosts for tests: the pure one, and one with a small outside world held in memory."""

from datetime import UTC, datetime

import jq

from streams.pebble import Host, TemplateError

NOW = datetime(2025, 3, 14, 15, 9, 26, 535897, UTC)


def pure_host(seed="seed"):
    return Host(NOW, seed)


class WorkerHost(Host):
    def __init__(self, secrets=(), pairs=(), files=(), timeout=5.0, dialect="1.3"):
        super().__init__(NOW, "seed")
        self.secrets, self.pairs, self.files = dict(secrets), dict(pairs), dict(files)
        self.timeout, self.dialect = timeout, dialect

    def secret(self, key, namespace):
        if key not in self.secrets:
            raise TemplateError(f"no secret {key}")
        return self.secrets[key]

    def kv(self, key, namespace):
        return self.pairs[namespace, key]

    def read(self, path, namespace, revision):
        if (namespace, path, revision) not in self.files:
            raise TemplateError(f"no file {path}")
        return self.files[namespace, path, revision]

    def file_size(self, path, namespace):
        text = self.files.get((namespace, path, None))
        return None if text is None else len(text)

    def jq(self, program, json_text):
        try:
            return jq.compile(program).input_text(json_text).all()
        except ValueError as error:
            raise TemplateError(str(error)) from None

    def match_timeout(self):
        return self.timeout
