"""Time exoc and its rivals on the same files and threads, and print a Markdown table.

They alternate, because a machine's speed drifts. In the first round each rival tries all its
settings, and from then on keeps the best. Each figure is the median over the rounds.
"""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

import llama_cpp
from lines import ALL, DEFAULT, EXPERTS, Line, prepare
from rivals import Flags, Timer, rivals

Runs = dict[str, Callable[[], float]]


def time_exoc(exoc: Path, line: Line, file: Path, threads: int) -> tuple[float, float]:
    """Return tokens a second, and their share of the machine's limit."""
    isa = ["env", "EXOC_ISA=avx2"] if line.avx2 else []
    flags: Flags = ["--device", "cpu", "--threads", threads, "--tokens", line.tokens, "--json"]
    flags += ["--depth", line.depth] if line.depth else []
    flags += ["--batch", line.batch] if line.batch > 1 else []
    result = json.loads(llama_cpp.run(*isa, exoc, "bench", line.work, file, *flags).stdout)
    return result["tok_s"], result["limit_fraction"]


def compare(args: argparse.Namespace, line: Line, engines: dict[str, dict[str, Timer]]) -> str:
    file = line.file(args.models)
    flags: Flags = ["-m", file, "-t", args.threads]
    ours = []
    theirs: dict[str, list[float]] = {engine: [] for engine in engines}
    for _ in range(args.rounds):
        ours.append(time_exoc(args.exoc.resolve(), line, file, args.threads))
        for engine, settings in engines.items():
            speeds = {name: timer(line, flags) for name, timer in settings.items()}
            print(f"{line.name}: {ours[-1][0]:.1f} against {speeds}", file=sys.stderr)
            if best := max(speeds, key=speeds.__getitem__, default=""):
                theirs[engine].append(speeds[best])
                engines = engines | {engine: {best: settings[best]}}
    speed, share = map(median, zip(*ours, strict=True))
    ratio = speed / max(median(speeds) for speeds in theirs.values() if speeds)
    cells = [f"{median(speeds):,.1f}" if speeds else "" for speeds in [[speed], *theirs.values()]]
    limit = "peak" if line.work == "prefill" else "bandwidth"
    return f"| {line.title} | {' | '.join(cells)} | {ratio:.2f}x | {share:.0%} of {limit} |"


def alternate(title: str, runs: Runs, rounds: int) -> dict[str, float]:
    """Return each run's median over rounds in which they take turns."""
    figures: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.monotonic()
            figures[name].append(run())
            took = time.monotonic() - start
            print(f"{title}, {name}: {figures[name][-1]:.2f} (took {took:.1f} s)", file=sys.stderr)
    return {name: median(values) for name, values in figures.items()}


def choose(patterns: str, known: list[str]) -> list[str]:
    """Return the names that match some patterns, which are joined by commas."""
    names = []
    for pattern in filter(None, patterns.split(",")):
        matches = [name for name in known if fnmatch(name, pattern.strip().lower())]
        if not matches:
            sys.exit(f"nothing is named {pattern!r}; choose from {', '.join(known)}")
        names += matches
    return list(dict.fromkeys(names))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse(
    parser: argparse.ArgumentParser, *, threads: bool = True, models: bool = True, rounds: int = 3
) -> argparse.Namespace:
    """Add the flags that comparisons share, and read the command line."""
    parser.add_argument("--rounds", type=positive, default=rounds, help="default: %(default)s")
    parser.add_argument("--exoc", type=Path, default=llama_cpp.ROOT / "exoc", help="the binary")
    if threads:
        parser.add_argument("--threads", type=positive, default=2, help="for each side (2)")
    if models:
        parser.add_argument(
            "--models",
            type=Path,
            default=os.environ.get("EXOC_MODELS") or llama_cpp.ROOT / "build" / "models",
            help="the models' folder (default: $EXOC_MODELS, or build/models)",
        )
    args = parser.parse_args()
    if not args.list and not args.exoc.is_file():
        parser.error(f"{args.exoc} is missing; build it with `go build`")
    return args


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--all", action="store_true", help="every line, not only the first six")
    choice.add_argument("--lines", help="names or patterns such as '*-decode', joined by commas")
    choice.add_argument("--list", action="store_true", help="print the lines' names")
    parser.add_argument(
        "--experts", action="store_true", help="the expert models' lines instead (25 GB of files)"
    )
    parser.add_argument("--settings", default="*", help="of the rivals, such as 'ik-*,llama-plain'")
    args = parse(parser)
    known = EXPERTS if args.experts else ALL
    if args.list:
        print("\n".join(f"{line.name:30}{line.title}" for line in known))
        return
    lines = known if args.all or args.experts else DEFAULT
    if args.lines:
        named = {line.name: line for line in known}
        lines = [named[name] for name in choose(args.lines, list(named))]
    if platform.machine() != "x86_64" and any(line.avx2 for line in lines):
        print("leaving out the AVX2 lines: this is not an x86-64 machine", file=sys.stderr)
        lines = [line for line in lines if not line.avx2]

    engines = rivals()
    chosen = choose(args.settings, [name for settings in engines.values() for name in settings])
    engines = {
        engine: {name: timer for name, timer in settings.items() if name in chosen}
        for engine, settings in engines.items()
    }

    prepare(lines, args.models)
    print(f"| Work, in tok/s | exoc | {' | '.join(engines)} | Lead | Share of limit |")
    print(f"|---|{'--:|' * (len(engines) + 3)}", flush=True)
    for line in lines:
        # An ik_llama.cpp that was built for this processor would not stop at AVX2.
        usable = {e: {} if line.avx2 and e != "llama.cpp" else s for e, s in engines.items()}
        print(compare(args, line, usable), flush=True)


if __name__ == "__main__":
    main()
