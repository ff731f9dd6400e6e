"""What the web page sends to the server, without a browser."""

import http.client
import json
import sqlite3
from contextlib import closing

from harness import DEADLINE_S


def copy_job(spotter, name, count):
    """Fills the database with rows like an ended job's, called copy-0 and so on."""
    copy = """INSERT INTO jobs (name, checkpoints, ended, state, tags, spec)
        SELECT :new, checkpoints, ended, state, tags,
            json_set(spec, '$.Request.TrainingJobName', :new)
        FROM jobs WHERE name = :old"""
    with closing(sqlite3.connect(spotter.home / "spotter.db")) as db, db:
        db.executemany(copy, [{"old": name, "new": f"copy-{n}"} for n in range(count)])


class Page:
    def __init__(self, server):
        self.host = server.url.removeprefix("http://")
        self.key = server.link().split("#key=")[1]

    def send(self, path, headers=None, method="GET", body=None):
        """The response, with its `body` read."""
        with closing(http.client.HTTPConnection(self.host, timeout=DEADLINE_S)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def post(self, operation, headers=None, **fields):
        """A header given as None is left out."""
        own = {"X-Spotter-Key": self.key, "X-Amz-Target": f"Web.{operation}"}
        sent = {name: value for name, value in (own | (headers or {})).items() if value is not None}
        return self.send("/ui/api", sent, "POST", json.dumps(fields))

    def __call__(self, operation, **fields):
        response = self.post(operation, **fields)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def download(self, name, file):
        return self.send(self("LinkFile", Name=name, File=file)["Url"])
