"""Keeps the SageMaker SDKs from asking AWS who they are while they use Spotter's server.

`spotter env` puts this file on PYTHONPATH, and rewrites it each time. The SDKs give their STS
clients a fixed address at AWS, which no variable overrides. Without that address, botocore follows
AWS_ENDPOINT_URL as it does for every other service.

Every Python of the shell runs this as it starts, so it imports nothing new until botocore is used.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def redirect_sts(module: "Any") -> None:
    import functools
    import re

    create_client = module.Session.create_client

    @functools.wraps(create_client)
    def redirected(*args: "Any", **options: "Any") -> "Any":
        address = str(options.get("endpoint_url"))
        at_aws = re.fullmatch(r"https://sts\.[a-z0-9-]+\.amazonaws\.com(\.cn)?", address)
        if at_aws and os.environ.get("AWS_ENDPOINT_URL"):
            options["endpoint_url"] = None
        return create_client(*args, **options)

    module.Session.create_client = redirected


class Loader:
    """Loads botocore.session with the loader that Python chose, and then changes it."""

    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        self.loader.exec_module(module)
        redirect_sts(module)


class Finder:
    """Waits for the import of botocore.session, and leaves finding it to the other finders."""

    searching = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "botocore.session" or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec:
            spec.loader = Loader(spec.loader)
        return spec


def run_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, so this one hands on to the next."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Finder())
    run_hidden_sitecustomize()
