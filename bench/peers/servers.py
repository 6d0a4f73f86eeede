"""Run `exoc serve` or llama.cpp's server on loopback, and stream chats from it."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NoReturn

import llama_cpp

HOST = "127.0.0.1"
PATIENCE = 600  # seconds
Command = list[str | int | Path]


def llama_program(name: str, *options: str) -> Path:
    """Return a program that only some comparisons need, and so is built when they ask."""
    if llama_cpp.named() is None:
        return llama_cpp.build("native", [name], ["-DGGML_NATIVE=ON", *options]) / name
    program = llama_cpp.binaries() / name
    if not program.exists():
        sys.exit(f"LLAMA_CPP: {program} is missing; build it, or unset LLAMA_CPP")
    return program


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen[bytes]
    log: Path  # its standard error
    output: Path

    def fail(self, why: str) -> NoReturn:
        said = self.output.read_text(errors="replace") + self.log.read_text(errors="replace")
        sys.exit(f"{said[-4000:]}\n{self.popen.args!s}: {why}")

    def wait_for(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not ready():
            if self.popen.poll() is not None or time.monotonic() > deadline:
                self.fail("it did not start")
            time.sleep(0.1)

    def result(self) -> str:
        if status := self.popen.wait():
            self.fail(f"exit status {status}")
        return self.output.read_text()


@contextmanager
def started(command: Command) -> Iterator[Process]:
    """Run a command for no longer than the block lasts."""
    with tempfile.TemporaryDirectory() as folder:
        log, output = Path(folder, "log"), Path(folder, "output")
        with (
            log.open("w") as stderr,
            output.open("w") as stdout,
            subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr) as popen,
        ):
            try:
                yield Process(popen, log, output)
            finally:
                popen.kill()


@dataclass(frozen=True)
class Server:
    """exoc with its defaults, or llama.cpp if flash says whether its flash attention is on."""

    program: Path
    file: Path
    threads: int
    flash: str | None = None
    more: tuple[str | int | Path, ...] = ()  # flags

    def command(self, port: int, slots: int, context: int) -> Command:
        if self.flash is None:
            flags: Command = ["--listen", f"{HOST}:{port}", "--api-key", "", "--device", "cpu"]
            return [self.program, "serve", self.file, "--threads", self.threads, *flags, *self.more]
        flags = ["--host", HOST, "--port", port, "-dev", "none", "-fa", self.flash]
        flags += ["-np", slots, "-c", slots * context, "--fit", "off", "--no-webui"]
        flags += ["--cache-ram", 0]  # or it would copy each finished prompt aside
        return [self.program, "-m", self.file, "-t", self.threads, *flags, *self.more]

    @contextmanager
    def running(self, slots: int, context: int) -> Iterator[int]:
        """Yield the port of a server with room for so many replies, each of so many tokens."""
        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        with tempfile.TemporaryDirectory() as home:  # so that exoc is no node of the user's cluster
            alone: Command = ["env", f"EXOC_HOME={home}", "EXOC_CLUSTER_LISTEN=off", "EXOC_JOIN="]
            with started(alone + self.command(port, slots, context)) as process:
                process.wait_for(lambda: healthy(port))
                yield port


def healthy(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def post(port: int, path: str, request: object) -> Any:
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        connection.request("POST", path, json.dumps(request))
        with connection.getresponse() as response:
            if response.status != 200:
                raise RuntimeError(f"{path} got {response.status}: {response.read()!r}")
            return json.load(response)


def chat(port: int, turns: list[str], tokens: int) -> Generator[str, None, None]:
    """Yield the texts of a reply to turns that the user and the assistant took."""
    roles = ["user", "assistant"]
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(turns)]
    request = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(request | {"stream": True}))
        with connection.getresponse() as response:
            if response.status != 200:
                raise RuntimeError(f"a chat got {response.status}: {response.read()!r}")
            for line in response:
                if not line.startswith(b"data: {"):
                    continue
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    raise RuntimeError(f"a chat failed: {chunk['error']}")
                for choice in chunk["choices"]:
                    if text := choice["delta"].get("content"):
                        yield text
