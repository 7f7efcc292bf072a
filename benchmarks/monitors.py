"""A ward of beds that stream four channels in real time, and sound an alarm a minute each."""

import asyncio
import json
import random
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import psutil

from cds_service.domain import now
from cds_service.hl7v2 import framed
from cds_service.monitors.gateway_simulator import GatewaySimulator, waveform_rows
from cds_service.monitors.listener import read_frame
from inference.signal.recording import Recording
from inference.training.datasets.challenge2015 import LabelledAlarm, read_alarms
from tests.support.deployment import Deployment, deployed
from tests.support.gateway import Listener, listening

# Beds, and the seconds that they stream for. Each run has 200 alarms or more.
WARDS = (50, 240), (200, 120)
_MINUTE = 60
_FILLING_S = 80  # sent at once beforehand, so that every buffer is full
_FILLING_TAKES_S = 0.25  # for each bed, at most


def run(data: Path, wards: tuple[tuple[int, int], ...] = WARDS) -> Iterator[list[str]]:
    yield [
        *("Beds", "Alarms", "Median ms", "p99 ms", "Worst ms"),
        *("% of a core", "MB half way", "MB at the end", "CPU ms a waveform message"),
    ]
    alarms = read_alarms(data / "challenge2015")
    records = random.sample([each for each in alarms if len(each.history.pulses) == 2], 50)
    for beds, seconds in wards:
        with tempfile.TemporaryDirectory() as folder, deployed(Path(folder), "embedded") as service:
            yield asyncio.run(_Ward(service).measure(records, beds, seconds))


class _Ward:
    """Times each alarm from the sending of its last sample to its verdict at the webhook."""

    def __init__(self, service: Deployment) -> None:
        self._service = service
        self._sent: dict[str, float] = {}
        self._times_ms: list[float] = []

    async def measure(self, records: list[LabelledAlarm], beds: int, seconds: int) -> list[str]:
        receiver = await asyncio.start_server(self._receive, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}"
        self._service.run("webhooks", "set", "manager", url, "--event", "alarm.verdict")
        listener = listening(self._service)
        written = [(each.kind, _by_second(each.history)) for each in records]
        ward = [_Bed(number, *written[number % len(written)]) for number in range(beds)]
        pid = listener.process.pid

        idle_s = _cpu_s(pid)
        await asyncio.gather(*(bed.connect(listener) for bed in ward))
        start = now() + timedelta(seconds=2 + _FILLING_TAKES_S * beds)
        await asyncio.gather(*(bed.fill(start) for bed in ward))
        filled_s = _cpu_s(pid)
        message_ms = 1000 * (filled_s - idle_s) / (beds * _FILLING_S)

        # The beds' clocks must not fall behind, or their alarms would wait for more signal.
        assert now() < start, "filling the buffers took too long"
        await asyncio.sleep((start - now()).total_seconds() - 1)
        playing = asyncio.gather(*(bed.play(start, seconds, self._sent) for bed in ward))
        await asyncio.sleep(seconds / 2)
        half_way_mb = _memory_mb(pid)
        await playing
        async with asyncio.timeout(30):
            while self._sent:
                await asyncio.sleep(0.1)
        receiver.close()

        times = np.percentile(self._times_ms, [50, 99, 100])
        busy = 100 * (_cpu_s(pid) - filled_s) / seconds
        figures = beds, len(self._times_ms), *times, busy, half_way_mb, _memory_mb(pid)
        return [*(f"{each:.0f}" for each in figures), f"{message_ms:.2f}"]

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        arrived, data = time.perf_counter(), json.loads(body)["data"]
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()
        assert b"by the deadline" not in body, "an alarm missed its deadline, so it cannot be timed"
        self._times_ms.append(1000 * (arrived - self._sent.pop(data["alarm"]["id"])))


class _Bed:
    def __init__(self, number: int, kind: str, seconds: list[list[str]]) -> None:
        self._monitor = GatewaySimulator(f"icu^^{number}", f"patient-{number}")
        self._kind, self._seconds, self._rng = kind, seconds, random.Random(number)
        self._sounds_at = self._rng.randrange(_MINUTE)

    async def connect(self, listener: Listener) -> None:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", listener.port)

    async def fill(self, start: datetime) -> None:
        for second in range(-_FILLING_S, 0):
            await self._send(self._waveforms(start, second))

    async def play(self, start: datetime, seconds: int, sent: dict[str, float]) -> None:
        """Stream in real time. As from a gateway, each alarm is sent before its last waveforms."""
        began = time.perf_counter() + self._rng.random()
        for second in range(seconds):
            message, name = self._waveforms(start, second), f"{self._monitor.patient}-{second}"
            if sounds := second % _MINUTE == self._sounds_at:
                at = start + timedelta(seconds=second + 1)
                await self._send(self._monitor.alarm(self._kind, at, name))
            await asyncio.sleep(began + second + 1 - time.perf_counter())
            if sounds:
                sent[name] = time.perf_counter()
            await self._send(message)
        self._writer.close()

    def _waveforms(self, start: datetime, second: int) -> str:
        """Return one second of the record, which loops so that it ends when the alarm sounds."""
        rows = self._seconds[(second - self._sounds_at - 1) % _MINUTE]
        return self._monitor.waveforms(rows, start + timedelta(seconds=second), 1.0)

    async def _send(self, message: str) -> None:
        self._writer.write(framed(message.encode()))
        answer = await read_frame(self._reader)
        assert answer
        assert b"\rMSA|CA|" in answer.content, answer


def _by_second(history: Recording) -> list[list[str]]:
    return [waveform_rows(history.section(second, second + 1)) for second in range(_MINUTE)]


def _with_children(pid: int) -> list[psutil.Process]:
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def _cpu_s(pid: int) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in _with_children(pid))


def _memory_mb(pid: int) -> float:
    return sum(process.memory_info().rss for process in _with_children(pid)) / 1e6
