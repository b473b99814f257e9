"""Background processes whose output is kept in files, and waiting for conditions."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PGSTORE_BUILD", ROOT / "build")).resolve()
SANITIZED = bool(os.environ.get("PGSTORE_SANITIZED"))

# Only a failing test waits this long.
PATIENCE = 90


def output(*command, timeout=PATIENCE, **options):
    """Of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_until(condition, what="the condition", timeout=PATIENCE, interval=0.05):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return value


def proc_file(pid, name):
    """The text of /proc/PID/NAME, which is empty once the process has gone."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def name_of(pid):
    return proc_file(pid, "comm").strip()


def memory_of(pid, field):
    """In bytes. `field` is one of /proc/PID/status, such as VmHWM."""
    return int(re.search(rf"{field}:\s*(\d+)", proc_file(pid, "status"))[1]) * 1024


def _state_and_parent(pid):
    fields = proc_file(pid, "stat").rpartition(")")[2].split()
    return (fields[0], int(fields[1])) if fields else ("X", 0)


def alive(pid):
    return _state_and_parent(pid)[0] not in "XZ"


def descendants(pid):
    """The living processes below pid, parents first."""
    children = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        state, parent = _state_and_parent(name)
        if state not in "XZ":
            children.setdefault(parent, []).append(int(name))
    found = sorted(children.get(pid, []))
    for child in found:
        found += sorted(children.get(child, []))
    return found


def kill(pid, number=signal.SIGKILL):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


class Process:
    def __init__(self, command, stem, env=None, cwd=None, stdin=None, **popen):
        self.command = [str(word) for word in command]
        self._stdout, self._stderr = Path(f"{stem}.out"), Path(f"{stem}.err")
        with self._stdout.open("wb") as out, self._stderr.open("wb") as err:
            self.popen = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                start_new_session=True,
                **popen,
            )
        self.pid = self.popen.pid
        if stdin is not None:
            with contextlib.suppress(BrokenPipeError), self.popen.stdin as pipe:
                pipe.write(stdin.encode())

    @property
    def stdout(self):
        return self._stdout.read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_bytes().decode(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def expect(self, pattern, timeout=PATIENCE):
        """Waits until either output matches, and returns the match."""

        def matched():
            was_running = self.running
            match = re.search(pattern, self.stdout + self.stderr, re.MULTILINE)
            assert match or was_running, f"ended without printing {pattern!r}:\n{self.stderr}"
            return match

        return wait_until(matched, f"{pattern!r} from {self.command}", timeout, 0.01)

    def wait(self, timeout=PATIENCE):
        return self.popen.wait(timeout)

    def signal(self, number):
        self.popen.send_signal(number)

    def descendants(self, name=None):
        return [pid for pid in descendants(self.pid) if name in (None, name_of(pid))]

    def stop(self):
        """Asks first, so that a sanitized build gets to report its leaks."""
        if not self.running:
            return self.popen.returncode
        family = [self.pid, *self.descendants()]
        for pid in family:
            kill(pid, signal.SIGCONT)
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(10)
        for pid in family[0 if self.running else 1 :]:
            kill(pid)
        return self.popen.wait()
