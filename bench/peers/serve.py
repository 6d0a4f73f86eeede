"""Time `exoc serve` and llama.cpp's server on the same file and threads; print a Markdown table.

The two alternate, and each line gets a new server. Each figure is the median over the rounds, and
llama.cpp's is the better of flash attention on and off. Each run's figures go to standard error.
"""

import argparse
import json
import random
import string
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from statistics import median
from typing import Any

import compare
import llama_cpp
from lines import TITLES, Line, prepare
from servers import HOST, Command, Server, chat, llama_program

SPARE = 256  # tokens of context, for chat templates and second turns


@dataclass(frozen=True)
class Figure:
    title: str
    lower_wins: bool = False


Figures = dict[Figure, float]
Args = argparse.Namespace


def load(args: Args, server: Server, clients: int, prompt: int, reply: int) -> Any:
    """Return what `exoc bench serve` reports of one request from each client."""
    flags: Command = ["--clients", clients, "--requests", clients, "--json"]
    flags += ["--prompt-tokens", prompt, "--max-tokens", reply]
    with server.running(clients, prompt + reply + SPARE) as port:
        done = llama_cpp.run(args.exoc, "bench", "serve", f"http://{HOST}:{port}", *flags)
    result = json.loads(done.stdout)
    if result["output_tokens"] != clients * reply:
        sys.exit(f"{server.program} did not write {reply} tokens for each client: {result}")
    return result


def throughput(clients: int, args: Args, server: Server) -> Figures:
    result = load(args, server, clients, args.prompt, args.reply)
    title = f"{clients} clients, {args.prompt} tokens in and {args.reply} out, tok/s in all"
    return {Figure(title): result["total_tok_s"]}


def first_token(args: Args, server: Server) -> Figures:
    milliseconds = load(args, server, 1, args.long, 4)["first_token_ms"]["median"]
    return {Figure(f"First token after {args.long:,}, seconds", True): milliseconds / 1000}


def one_client(args: Args, server: Server) -> Figures:
    tokens = 2 * args.reply
    speed = load(args, server, 1, args.prompt, tokens)["decode_tok_s"]
    figures = {Figure("One client, decode, tok/s"): speed}
    if server.flash is None:
        flags: Command = ["--device", "cpu", "--threads", server.threads, "--json"]
        flags += ["--depth", args.prompt, "--tokens", tokens]
        done = llama_cpp.run(args.exoc, "bench", "decode", server.file, *flags)
        share = speed / json.loads(done.stdout)["tok_s"]
        figures[Figure("One client, % of `bench decode`")] = 100 * share
    return figures


def letters(count: int) -> str:
    """Return a text of about so many tokens."""
    return " ".join(random.choices(string.ascii_lowercase, k=count))


def two_turns(port: int, tokens: int) -> list[tuple[float, float]]:
    """Return when each of two turns was sent, and when its first token came."""
    turns, waits = [letters(tokens)], []
    for _ in range(2):
        sent, reply = time.monotonic(), chat(port, turns, 8)
        first = next(reply)
        waits.append((sent, time.monotonic()))
        turns += [first + "".join(reply), letters(16)]
    return waits


def stall(args: Args, server: Server) -> Figures:
    """Time one stream beside two turns of a conversation that starts with a long prompt."""
    with (
        server.running(2, args.longer + SPARE) as port,
        closing(chat(port, [letters(8)], args.longer)) as stream,
        ThreadPoolExecutor() as pool,
    ):
        times = [time.monotonic() for _ in islice(stream, 32)]
        usual = median(b - a for a, b in pairwise(times))
        other = pool.submit(two_turns, port, args.longer)
        for _ in stream:
            times.append(time.monotonic())
            if other.done():
                break
        (sent, answered), (sent_again, answered_again) = other.result()
    if times[-1] < answered:
        sys.exit("the stream ended before the long prompt was read; raise --longer")
    longest = max(b - a for a, b in pairwise(times) if b > sent and a < answered)
    wait, second_wait = answered - sent, answered_again - sent_again
    return {
        Figure(f"Longest gap while {args.longer:,} tokens prefill, steps", True): longest / usual,
        Figure("First token of that prompt, seconds", True): wait,
        Figure("First token of a second turn, % of that", True): 100 * second_wait / wait,
    }


LINES: dict[str, Callable[[Args, Server], Figures]] = {
    "x8": partial(throughput, 8),
    "x16": partial(throughput, 16),
    "first": first_token,
    "one": one_client,
    "stall": stall,
}


def rows(name: str, args: Args, servers: list[Server]) -> list[str]:
    runs: dict[Figure, dict[str | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        for server in servers:
            figures = LINES[name](args, server)
            for figure, value in figures.items():
                runs[figure][server.flash].append(value)
            who = f"llama.cpp, flash {server.flash}" if server.flash else "exoc"
            print(f"{name}, {who}:", *(f"{x:.2f}" for x in figures.values()), file=sys.stderr)
    table = []
    for figure, values in runs.items():
        ours, versus = median(values.pop(None)), "- | -"
        if values:
            peer = (min if figure.lower_wins else max)(map(median, values.values()))
            versus = f"{peer:,.2f} | {peer / ours if figure.lower_wins else ours / peer:.2f}x"
        table.append(f"| {figure.title} | {ours:,.2f} | {versus} |")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", default=",".join(LINES), help="default: %(default)s")
    parser.add_argument("--list", action="store_true", help="print the lines' names")
    parser.add_argument("--model", choices=TITLES, default="1b", help="in Q4_0")
    parser.add_argument(
        "--flash",
        nargs="*",
        choices=["on", "off"],
        default=["on", "off"],
        help="llama.cpp's settings to try; with none, exoc runs alone",
    )
    for flag, tokens, what in [
        ("--prompt", 32, "each client's prompt"),
        ("--reply", 64, "each client's reply, or twice that for one client"),
        ("--long", 2000, "the prompt of the line first"),
        ("--longer", 4000, "the prompt of the line stall"),
    ]:
        parser.add_argument(flag, type=int, default=tokens, help=f"tokens in {what} ({tokens})")
    args = compare.parse(parser)
    if args.list:
        print("\n".join(LINES))
        return
    names = compare.choose(args.lines, list(LINES))
    if min(args.prompt, args.reply, args.long, args.longer) < 8:
        parser.error("prompts and replies need at least 8 tokens")

    model = Line(args.model, "q4_0", "decode", args.reply)
    prepare([model], args.models)
    args.exoc, file = args.exoc.resolve(), model.file(args.models)
    servers = [Server(args.exoc, file, args.threads)]
    for flash in args.flash:
        servers.append(Server(llama_program("llama-server"), file, args.threads, flash))
    print("| Work | exoc | llama.cpp | exoc's lead |")
    print("|---|--:|--:|--:|", flush=True)
    for name in names:
        print("\n".join(rows(name, args, servers)), flush=True)


if __name__ == "__main__":
    main()
