"""Time exoc on two one-core nodes against one, and against llama.cpp's RPC; print a Markdown table.

The nodes are network namespaces, so this needs Linux and root. Their link is open, or shaped to
1 Gb/s. A line's runs alternate, and each figure is the median over the rounds. Each run's figure
goes to standard error.
"""

import argparse
import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import compare
import llama_cpp
import nodes
from lines import Line, prepare
from servers import Command, llama_program, started

LINES = ["link", "1b-decode", "8b-decode", "1b-prefill", "8b-prefill"]
LAYERS = {"1b": 16, "8b": 32}
DECODED = {"1b": 64, "8b": 16}
LINKS = {"open": "open link", "shaped": "1 Gb/s"}
PORT = 50052
LARGE = 16 << 20

# What fits the shaper's bucket crosses at once. With two frames, a decode step's message takes as
# long as on a wire; but the shaper's timer cannot fill the link with so small a bucket.
BURSTS = {"link": 64 << 10, "prefill": 64 << 10, "decode": 2 * 1514}


@dataclass(frozen=True)
class Arrangement:
    """How llama.cpp uses the nodes. Its client is on the first, and its workers on the last."""

    workers: int
    split: str
    flash: str
    humble: bool = False  # the client spins, so it should take only time that a worker leaves


# The tensor split needs flash attention, and cannot use the client's own CPU.
RPC = {
    "tensor": Arrangement(2, "tensor", "on", humble=True),
    "tensor-plain": Arrangement(2, "tensor", "on"),
    "layer": Arrangement(1, "layer", "off"),
    "layer-flash": Arrangement(1, "layer", "on"),
}


def together(commands: list[Command]) -> list[str]:
    with ExitStack() as stack:
        processes = [stack.enter_context(started(command)) for command in commands]
        return [process.result() for process in processes]


@dataclass(frozen=True)
class Bench:
    args: argparse.Namespace
    pair: nodes.Nodes

    def connect(self, link: str, work: str) -> None:
        nodes.shape(self.pair, (self.args.burst or BURSTS[work]) if link == "shaped" else None)

    def exoc(self, node: nodes.Node, flags: Command, *variables: str) -> Command:
        return node.inside("env", *variables, self.args.exoc.resolve(), "bench", *flags, "--json")

    def joined(self, flags: Command) -> Any:
        """Return rank 0's report."""
        group = ["EXOC_RANKS=2", f"EXOC_COORDINATOR={self.pair[0].address}:{PORT}"]
        group += [f"EXOC_KEY={secrets.token_hex(32)}"]
        ranks = [self.exoc(n, flags, f"EXOC_RANK={i}", *group) for i, n in enumerate(self.pair)]
        return json.loads(together(ranks)[0])

    def time_sum(self, link: str) -> float:
        """Return the Gb/s of data that a large all-reduce moves each way."""
        self.connect(link, "link")
        flags: Command = ["collective", "--bytes", LARGE, "--algorithm", "auto"]
        result = self.joined(flags)["results"][0]
        return float(8 * result["bytes"] / result["us"] / 1e3)

    def time_apart(self, flags: Command, count: int) -> float:
        """Return the summed rate of so many nodes, each with a whole model."""
        reports = together([self.exoc(node, flags) for node in self.pair[:count]])
        return float(sum(json.loads(report)["tok_s"] for report in reports))

    def time_split(self, flags: Command, link: str, work: str) -> float:
        self.connect(link, work)
        return float(self.joined(flags)["tok_s"])

    def time_rpc(self, line: Line, how: Arrangement, link: str) -> float:
        prepare([line], self.args.models)
        worker = llama_program("ggml-rpc-server", "-DGGML_RPC=ON")
        hosts = self.pair[-how.workers :]
        client: Command = ["chrt", "--idle", 0] if how.humble else []
        client += [llama_cpp.binaries() / "llama-bench", "-m", line.file(self.args.models), "-t", 1]
        client += ["--rpc", ",".join(f"{node.address}:{PORT}" for node in hosts)]
        client += ["-ngl", LAYERS[line.model] * how.workers // 2 + 1]
        client += ["-sm", how.split, "-fa", how.flash]
        # The weights cross an open link, which is shaped in the pause after a run of one token.
        client += ["-p", 0, "-n", f"1,{line.tokens}", "--delay", int(link == "shaped")]
        self.connect("open", "decode")
        with ExitStack() as stack:
            for node in hosts:
                command = node.inside(worker, "-H", node.address, "-p", PORT, "-t", 1, "-d", "CPU")
                stack.enter_context(started(command)).wait_for(partial(node.listens, PORT))
            command = self.pair[0].inside(*client, "-r", 1, "-o", "jsonl")
            process = stack.enter_context(started(command))
            if link == "shaped":
                process.wait_for(lambda: process.output.stat().st_size > 0)
                self.connect(link, "decode")
            return float(json.loads(process.result().splitlines()[-1])["avg_ts"])

    def link_rows(self) -> Iterator[str]:
        runs: compare.Runs = {link: partial(self.time_sum, link) for link in self.args.links}
        for link, rate in compare.alternate("link", runs, self.args.rounds).items():
            speed = f"{rate:.3f} Gb/s"
            speed += f": {rate * 1e9 / nodes.SHAPED_BITS:.1%} of it" if link == "shaped" else ""
            yield f"| All-reduce of {LARGE >> 20} MiB | {LINKS[link]} | {speed} | | | |"

    def model_rows(self, model: str, work: str) -> Iterator[str]:
        args, decode = self.args, work == "decode"
        tokens = (args.tokens or DECODED[model]) if decode else args.prompt
        line = Line(model, "q4_0", work, tokens)
        split = "tensor" if decode else "pipeline"
        flags: Command = [work, "--shape", model, "--format", line.format, "--tokens", tokens]
        flags += ["--device", "cpu"]
        title = f"{model.upper()} shape, Q4_0, {work} of {tokens:,} tokens"
        if not decode and args.layers and args.layers < LAYERS[model]:
            flags += ["--layers", args.layers]
            title += f", only {args.layers} of its {LAYERS[model]} layers"

        one, two = "One node", "Two independent processes"
        runs: compare.Runs = {one: partial(self.time_apart, flags, 1)}
        if decode:
            runs[two] = partial(self.time_apart, flags, 2)
        rivals: dict[str, list[str]] = {}  # for each split of ours, llama.cpp's runs on its link
        for link in args.links:
            theirs = {f"llama.cpp RPC {n}, {LINKS[link]}": RPC[n] for n in args.rpc if decode}
            for payload in args.payloads if link == "shaped" else ["f32"]:
                name = f"{split.title()} split, {LINKS[link]}, {payload}"
                ours = [*flags, "--split", split, "--payload", payload]
                runs[name], rivals[name] = partial(self.time_split, ours, link, work), list(theirs)
            runs |= {name: partial(self.time_rpc, line, how, link) for name, how in theirs.items()}

        rates = compare.alternate(line.name, runs, args.rounds)
        for name, rate in rates.items():
            best = max((rates[rival] for rival in rivals.get(name, [])), default=None)
            share = f"{rate / rates[two]:.0%}" if decode and name in rivals else ""
            lead = f"{rate / best:.2f}x" if best else ""
            figures = f"{rate:,.2f} tok/s | {rate / rates[one]:.2f}x | {lead} | {share}"
            yield f"| {title} | {name} | {figures} |"
            title = ""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", action="store_true", help="print the lines' names")
    for flag, known, what in [
        ("--lines", LINES, "what to time"),
        ("--links", list(LINKS), "on which links"),
        ("--payloads", ["f32", "bf16"], "what exoc sends on the shaped link"),
        ("--rpc", list(RPC), "llama.cpp's arrangements, or '' for none"),
    ]:
        parser.add_argument(
            flag,
            type=partial(compare.choose, known=known),
            default="*",
            help=f"{what}: any of {','.join(known)} (default: all)",
        )
    number = partial(parser.add_argument, type=compare.positive)
    number("--tokens", help="to decode (default: 64 on the 1B shape, 16 on the 8B)")
    number("--prompt", default=4096, help="tokens to prefill (default: 4096)")
    number("--layers", help="to keep for prefill; fewer split less evenly (default: all)")
    number("--burst", help="bytes in the shaper's bucket (default: 3028 for decode, else 65536)")
    return compare.parse(parser, threads=False)


def main() -> None:
    args = parse()
    if args.list:
        print("\n".join(LINES))
        return
    with nodes.pair() as pair:
        bench = Bench(args, pair)
        print("| Work | Run | Speed | To one node | To llama.cpp's best | Of two independent |")
        print("|---|---|--:|--:|--:|--:|", flush=True)
        for line in args.lines:
            rows = bench.link_rows() if line == "link" else bench.model_rows(*line.split("-"))
            print("\n".join(rows), flush=True)


if __name__ == "__main__":
    main()
