"""Schema registries with Confluent's API: a real one, and a stand-in that starts at once and can refuse."""

import json
import shutil
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from jgo.maven import MavenContext

from streams.runtime.kafka.broker import free_port
from tests.support.waiting import until

FIRST_ID = 300  # so that it takes more than one byte


def start_apicurio(processes, folder):
    """Returns its URL. It comes from Maven Central, as Kafka does."""
    release = MavenContext().project("io.apicurio", "apicurio-registry-app").at_version("2.3.1.Final")
    archive = release.artifact(classifier="all", packaging="tar.gz").resolve()
    shutil.unpack_archive(archive, folder, filter="data")
    [jar], port = folder.glob("*-runner.jar"), free_port()
    options = "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"
    server = processes.start("java", *options, "-jar", jar)
    until(lambda: "Listening on" in processes.output(server))
    return f"http://127.0.0.1:{port}/apis/ccompat/v6"


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://reader:p%40ss@127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.refusal = [], set(), None
        self.versions, self.references = {}, {}  # each subject's schemas, and each schema's references

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, schema, subject=None, references=()):
        if subject and schema not in self.versions.setdefault(subject, []):
            self.subjects.add(subject)
            self.versions[subject].append(schema)
            self.references[schema] = list(references)
        if schema not in self.schemas:
            self.schemas.append(schema)
        return FIRST_ID + self.schemas.index(schema)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        match self.path.partition("?")[0].split("/"):
            case ["", "subjects", subject, "versions"]:
                self._answer(200, {"id": self.server.add(schema, subject)})
            case ["", "subjects", subject] if schema in self.server.versions.get(subject, ()):
                self._describe(schema)
            case ["", "subjects", subject]:
                self._answer(404, {"error_code": 40403, "message": "Schema not found"})
            case _:
                self._answer(404, {"error_code": 404, "message": "Not found"})

    def do_GET(self):
        schemas, versions = self.server.schemas, self.server.versions
        match self.path.partition("?")[0].split("/"):
            case ["", "schemas", "ids", number] if 0 <= int(number) - FIRST_ID < len(schemas):
                self._describe(schemas[int(number) - FIRST_ID])
            case ["", "subjects", subject, "versions", version] if subject in versions:
                self._describe(versions[subject][-1 if version == "latest" else int(version) - 1])
            case _:
                self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def _describe(self, schema):
        references = self.server.references.get(schema, [])
        self._answer(200, {"id": self.server.add(schema), "schema": schema, "references": references})

    def _answer(self, status, body):
        if self.headers["Authorization"] != f"Basic {b64encode(b'reader:p@ss').decode()}":
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        elif self.server.refusal:
            status, body = self.server.refusal, {"error_code": self.server.refusal, "message": "Not today"}
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
