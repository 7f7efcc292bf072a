"""The Celery workers. The broker only wakes them: the record of work is in the database."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import billiard
from celery import Celery, current_app, shared_task, signals

from cds_service.background import Loop, attempt, freeze_memory, stop_with
from cds_service.domain.jobs import Queue
from cds_service.logs import set_up_logging
from cds_service.settings import Settings
from cds_service.store import jobs
from cds_service.usecases.cleanup import sweep_scratch
from cds_service.usecases.context import AppContext, load_models
from cds_service.usecases.report_delivery import report_sender
from cds_service.usecases.work import Runner
from cds_service.webhooks.sender import OutboxSender

WAKE = "ecg_cds.wake"
ECG_NICENESS = 5  # On a busy core, an ECG gets a third of the time that an alarm or a hook gets.
PUBLISH_TIMEOUT_S = 1.0
# A broker whose host has restarted never closes its old connections. A worker checks this often
# that its own still answers, and connects again after about two checks.
BROKER_CHECK_S = 5

_TAKE_NO_MORE_JOBS = signal.SIGUSR2
_stopping = threading.Event()

log = logging.getLogger(__name__)


def publisher(settings: Settings) -> Callable[[Queue], None]:
    """Return a function that wakes one of a queue's workers, and gives up quickly if it cannot."""
    app = _celery(settings, Queue.ECG)
    app.conf.update(
        broker_connection_timeout=PUBLISH_TIMEOUT_S,
        broker_transport_options={
            "max_retries": 0,
            "socket_connect_timeout": PUBLISH_TIMEOUT_S,  # Redis
            "socket_timeout": PUBLISH_TIMEOUT_S,
            "read_timeout": PUBLISH_TIMEOUT_S,  # RabbitMQ
            "write_timeout": PUBLISH_TIMEOUT_S,
        },
    )
    return lambda queue: _send(app, _queue_name(settings, queue))


def run_workers(settings: Settings, ecg_processes: int, alarm_processes: int) -> int:
    """Run a Celery worker for each queue that has processes, and return the exit status.

    If either worker ends, so does the other, so that a supervisor restarts both.
    """
    load_models()
    freeze_memory()
    if not (ecg_processes and alarm_processes):
        queue = Queue.ECG if ecg_processes else Queue.ALARMS
        return _run_worker(settings, queue, ecg_processes or alarm_processes)

    alarms = multiprocessing.Process(target=_run_alarm_worker, args=(settings, alarm_processes))
    alarms.start()
    stop_with(alarms)
    try:
        return _run_worker(settings, Queue.ECG, ecg_processes) or abs(alarms.exitcode or 0)
    finally:
        alarms.terminate()


def _run_alarm_worker(settings: Settings, processes: int) -> None:
    _set_up_logging()
    stop_with(multiprocessing.parent_process())
    raise SystemExit(_run_worker(settings, Queue.ALARMS, processes))


def _run_worker(settings: Settings, queue: Queue, processes: int) -> int:
    app = _celery(settings, queue)
    # A spawned process, as on macOS, gets only this configuration and the modules that it names.
    app.conf.update(imports=[__name__], ecg_cds_settings=settings, ecg_cds_queue=queue)
    app.conf.update(
        broker_heartbeat=BROKER_CHECK_S,  # RabbitMQ
        broker_transport_options={
            "health_check_interval": BROKER_CHECK_S,  # Redis
            "socket_connect_timeout": BROKER_CHECK_S,
            "socket_timeout": BROKER_CHECK_S,
            # Acknowledge in memory. An acknowledgement that failed to reach Redis would stop the
            # worker from taking any other message, whereas a lost wake-up does no harm.
            "ack_emulation": False,
        },
    )
    worker = app.Worker(
        concurrency=processes,
        hostname=f"{queue}@{socket.gethostname()}",
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


@cache
def _app_context() -> AppContext:
    return AppContext(current_app.conf.ecg_cds_settings)


@cache
def _runner() -> Runner:
    return Runner(
        _app_context(), current_app.conf.ecg_cds_queue.lanes, is_stopping=_stopping.is_set
    )


def _wake() -> None:
    """The one Celery task. It takes no arguments, and runs whatever jobs are waiting."""
    attempt(_runner().drain)


def _set_up_logging(**_: Any) -> None:
    set_up_logging()


def _start_process(**_: Any) -> None:
    signal.signal(_TAKE_NO_MORE_JOBS, lambda *_: _stopping.set())
    app = _app_context()
    app.database.limit_idle_transactions(3 * jobs.LEASE)
    app.warm_up()
    freeze_memory()
    is_for_ecgs = current_app.conf.ecg_cds_queue is Queue.ECG
    OutboxSender(app.database, report_sender(app) if is_for_ecgs else None).start()
    if is_for_ecgs:
        os.nice(ECG_NICENESS)
        Loop("sweep scratch", partial(sweep_scratch, app)).start()
    _runner().start()


def _signal_processes_to_stop(**_: Any) -> None:
    for process in billiard.active_children():
        with suppress(ProcessLookupError):
            os.kill(process.pid, _TAKE_NO_MORE_JOBS)


def _stop_process(**_: Any) -> None:
    _runner().stop()


shared_task(name=WAKE)(_wake)
signals.setup_logging.connect(_set_up_logging)
signals.worker_process_init.connect(_start_process)
signals.worker_shutting_down.connect(_signal_processes_to_stop)
signals.worker_process_shutdown.connect(_stop_process)


def _queue_name(settings: Settings, queue: Queue) -> str:
    return f"{settings.queue_prefix}.{queue}"


def _celery(settings: Settings, queue: Queue) -> Celery:
    assert settings.broker_url, "Celery would fall back on a broker that nobody configured"
    app = Celery("ecg-cds", broker=settings.broker_url.get_secret_value(), set_as_current=False)
    app.conf.update(
        task_default_queue=_queue_name(settings, queue),
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        worker_proc_alive_timeout=60,
    )
    return app


def _send(app: Celery, queue: str) -> None:
    try:
        app.send_task(WAKE, queue=queue)
    except Exception as error:
        log.warning(
            "The broker is unreachable (%s); workers will poll for jobs", type(error).__name__
        )
