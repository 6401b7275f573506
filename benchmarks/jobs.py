"""A training command on one or several hosts, which are CPU processes that meet on the loopback address."""

import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

ROOT = Path(__file__).parents[1]
_LONGEST_SECONDS = 3600


class Job(AbstractContextManager):
    """Starts `python -m COMMAND --workdir=RUN` on each host. Leaving the context kills what is left."""

    def __init__(self, command: Sequence[str], run: Path, hosts: int = 1, devices: int = 1):
        """`devices` are each host's."""
        self.run, self.processes = run, list[subprocess.Popen]()
        self._logs = tempfile.TemporaryDirectory()
        arguments = [sys.executable, "-m", *command, f"--workdir={run}", *["--distributed"] * (hosts > 1)]
        variables = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        if hosts > 1:
            address = f"127.0.0.1:{_free_port()}"
            variables |= {
                "JAX_COORDINATOR_ADDRESS": address,
                "JAX_COORDINATOR_BIND_ADDRESS": address,
                "CARJAX_HOSTS": str(hosts),
            }
        for host in range(hosts):
            own = variables | ({"CARJAX_HOST": str(host)} if hosts > 1 else {})
            with Path(self._logs.name, str(host)).open("wb") as log:
                self.processes.append(subprocess.Popen(arguments, cwd=ROOT, env=own, stdout=log, stderr=log))

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        self._logs.cleanup()

    def output(self, host: int = 0) -> str:
        return Path(self._logs.name, str(host)).read_text(errors="replace")

    def wait_until(self, holds: Callable[[], object]) -> None:
        deadline = time.monotonic() + _LONGEST_SECONDS
        while True:
            has_ended = any(process.poll() is not None for process in self.processes)
            if holds():
                return
            if has_ended or time.monotonic() > deadline:
                raise RuntimeError(f"The job did not get that far.\n{self._outputs()}")
            time.sleep(0.01)

    def wait_for_step(self, step: int) -> None:
        """The step must be one that is logged."""
        self.wait_until(lambda: f"step {step}/" in self.output())

    def finish(self, status: int = 0) -> None:
        """Waits for every host to end with `status`."""
        statuses = [process.wait(_LONGEST_SECONDS) for process in self.processes]
        if set(statuses) != {status}:
            raise RuntimeError(f"The hosts ended with {statuses}, not {status}.\n{self._outputs()}")

    def _outputs(self) -> str:
        return "\n".join(f"Host {host}:\n{self.output(host)}" for host in range(len(self.processes)))


def as_flags(changes: Mapping[str, object]) -> list[str]:
    return [f"--config.{name}={value}" for name, value in changes.items()]


def completed(command: Sequence[str], run: Path, hosts: int = 1, devices: int = 1) -> dict:
    """Trains or resumes to the end, and returns the content of `results.json`."""
    with Job(command, run, hosts, devices) as job:
        job.finish()
    return json.loads((run / "results.json").read_text())


def status_and_peak_bytes(command: Sequence[str]) -> tuple[int, int]:
    """Runs `python -m COMMAND` to its end, and returns its exit status and its peak resident memory."""
    with subprocess.Popen([sys.executable, "-m", *command]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), peak_bytes(usage)


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
