"""Two stand-ins for machines: network namespaces with one core each, joined by a veth pair."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import llama_cpp
from servers import Command

SHAPED_BITS = 10**9
WIRE = "wire"


@dataclass(frozen=True)
class Node:
    namespace: str
    address: str
    core: int

    def inside(self, *command: object) -> Command:
        words = ["ip", "netns", "exec", self.namespace, "taskset", "-c", self.core, *command]
        return [str(word) for word in words]

    def listens(self, port: int) -> bool:
        return bool(llama_cpp.run(*self.inside("ss", "-Hltn", f"sport = :{port}")).stdout)


Nodes = tuple[Node, Node]


@contextmanager
def pair() -> Iterator[Nodes]:
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("tc"):
        sys.exit("network namespaces need Linux, root, and iproute2's ip and tc")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("two nodes need two cores")
    a, b = (Node(f"exoc-peers-{os.getpid()}-{i}", f"10.0.0.{i + 1}", cores[i]) for i in range(2))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that they are removed
    with ExitStack() as stack:
        for node in (a, b):
            llama_cpp.run("ip", "netns", "add", node.namespace)
            stack.callback(llama_cpp.run, "ip", "netns", "delete", node.namespace)
        far_end = ["peer", WIRE, "netns", b.namespace]
        llama_cpp.run("ip", "-n", a.namespace, "link", "add", WIRE, "type", "veth", *far_end)
        for node in (a, b):
            ip = ["ip", "-n", node.namespace]
            llama_cpp.run(*ip, "address", "add", f"{node.address}/24", "dev", WIRE)
            for device in ("lo", WIRE):
                llama_cpp.run(*ip, "link", "set", device, "up")
        yield a, b


def shape(nodes: Nodes, burst: int | None) -> None:
    """Hold each direction to SHAPED_BITS a second after so many bytes, or with None set it free."""
    queue: Command = ["noqueue"]
    if burst is not None:
        queue = ["tbf", "rate", f"{SHAPED_BITS}bit", "burst", burst, "latency", "50ms"]
    for node in nodes:
        llama_cpp.run("tc", "-n", node.namespace, "qdisc", "replace", "dev", WIRE, "root", *queue)
