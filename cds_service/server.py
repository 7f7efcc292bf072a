"""The app under gunicorn."""

import atexit
import math
import os
import shutil
import socket
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from cds_service.app import create_app
from cds_service.background import freeze_memory
from cds_service.http.metrics import FOLDER_VARIABLE
from cds_service.http.middleware import THREADS
from cds_service.http.worker import TimeoutWorker
from cds_service.logs import LOGGING
from cds_service.settings import Settings
from cds_service.usecases.context import load_models


class _Logger(Logger):  # type: ignore[misc]
    def access(self, *_request: object) -> None:
        """Compose no access line, which would be discarded. The app logs each request itself."""


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings, host: str, port: int, processes: int) -> None:
        self.settings = settings
        self._options = {
            "bind": f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            "workers": processes,
            "worker_class": TimeoutWorker,
            "threads": THREADS,
            "keepalive": math.ceil(settings.client_timeout_s),
            "sendfile": False,  # It would bypass the worker's timeouts.
            "umask": 0o077,
            "logconfig_dict": LOGGING,
            "logger_class": _Logger,
            "control_socket_disable": True,
            "when_ready": self._start_metrics,
        }
        if settings.broker_url is None:
            load_models()
        freeze_memory()
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        app = create_app(self.settings)
        dispatcher = app.extensions["dispatcher"]
        dispatcher.start()
        atexit.register(dispatcher.stop)
        freeze_memory()
        return app

    def _start_metrics(self, arbiter: Any) -> None:
        """Create an empty folder for the processes' metrics, once the port is bound."""
        host, port = arbiter.LISTENERS[0].getsockname()[:2]
        folder = self.settings.home / "metrics" / f"{socket.gethostname()}-{host}-{port}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.environ[FOLDER_VARIABLE] = str(folder)
