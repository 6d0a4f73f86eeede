"""Time exoc and llama.cpp on the same files and threads, and print a Markdown table.

The two alternate, because a machine's speed drifts. Each figure is the median over the rounds, and
llama.cpp's is the better of flash attention on and off.
"""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import median

import llama_cpp

TITLES = {"1b": "1B shape", "1.7b": "SmolLM2-1.7B", "135m": "SmolLM2-135M"}
EXPERT_TITLES = {
    "qwen3-30b-a3b": "Qwen3-30B-A3B shape, 4 layers",
    "gpt-oss-20b": "GPT-OSS-20B shape, 4 layers",
    "qwen3.5-35b-a3b": "Qwen3.5-35B-A3B shape, 4 layers",
    "kimi-k2": "Kimi K2 shape, 2 layers",
}
LONG = 8192
Runs = dict[str, Callable[[], float]]


@dataclass(frozen=True)
class Line:
    model: str
    format: str
    work: str
    tokens: int
    depth: int = 0
    batch: int = 1
    avx2: bool = False

    @property
    def name(self) -> str:
        parts = [self.model, self.format, self.work]
        parts += ["8k"] if LONG in (self.tokens, self.depth) else []
        parts += [f"x{self.batch}"] if self.batch > 1 else []
        parts += ["avx2"] if self.avx2 else []
        return "-".join(parts)

    @property
    def title(self) -> str:
        text = f"{(TITLES | EXPERT_TITLES)[self.model]}, {self.format.upper()}, {self.work}"
        text += f" of {self.tokens:,} tokens" if self.work == "prefill" else ""
        text += f" at depth {self.depth:,}" if self.depth else ""
        text += f" of {self.batch} sequences" if self.batch > 1 else ""
        return text + (", AVX2 alone" if self.avx2 else "")

    def file(self, models: Path) -> Path:
        if self.model in EXPERT_TITLES:
            return models / "experts" / f"{self.model}-{self.format}.gguf"
        return models / self.model / f"{self.format}.gguf"


def prefill_and_decode(
    model: str, format: str, decoded: int = 64, *, avx2: bool = False
) -> list[Line]:
    return [
        Line(model, format, "prefill", 512, avx2=avx2),
        Line(model, format, "decode", decoded, avx2=avx2),
    ]


DEFAULT = [line for kind in ("q4_0", "q4_k_m", "q8_0") for line in prefill_and_decode("1b", kind)]
ALL = [
    *DEFAULT,
    Line("1b", "q4_0", "decode", 32, batch=8),
    Line("1b", "q4_0", "decode", 32, batch=16),
    Line("1b", "q4_0", "prefill", LONG),
    Line("1b", "q4_0", "decode", 64, depth=LONG),
    *prefill_and_decode("1b", "q4_0", avx2=True),
    *prefill_and_decode("1.7b", "q4_0"),
    *prefill_and_decode("1.7b", "bf16", 32),
    *prefill_and_decode("135m", "q4_0", 128),
]
EXPERTS = [
    *prefill_and_decode("qwen3-30b-a3b", "q4_0", 128),
    *prefill_and_decode("gpt-oss-20b", "mxfp4"),
    *prefill_and_decode("qwen3.5-35b-a3b", "q4_0", 128),
    *prefill_and_decode("kimi-k2", "q4_0"),
]


def time_exoc(exoc: Path, line: Line, file: Path, threads: int) -> tuple[float, float]:
    """Return tokens a second, and their share of the machine's limit."""
    isa = ["env", "EXOC_ISA=avx2"] if line.avx2 else []
    flags: list[str | int] = [
        "--device",
        "cpu",
        "--threads",
        threads,
        "--tokens",
        line.tokens,
        "--json",
    ]
    flags += ["--depth", line.depth] if line.depth else []
    flags += ["--batch", line.batch] if line.batch > 1 else []
    result = json.loads(llama_cpp.run(*isa, exoc, "bench", line.work, file, *flags).stdout)
    return result["tok_s"], result["limit_fraction"]


def time_llama_cpp(programs: Path, line: Line, file: Path, threads: int, flash: str) -> float:
    """Return tokens a second, of all sequences together."""
    flags: list[str | int | Path] = ["-m", file, "-t", threads, "-fa", flash, "-dev", "none"]
    if line.batch > 1:
        depth = max(line.depth, 1)
        context = line.batch * (depth + line.tokens)
        flags += ["-c", context, "-npp", depth, "-ntg", line.tokens, "-npl", line.batch]
        done = llama_cpp.run(programs / "llama-batched-bench", *flags, "--output-format", "jsonl")
        return float(json.loads(done.stdout)["speed_tg"])
    prompt, generated = (line.tokens, 0) if line.work == "prefill" else (0, line.tokens)
    flags += ["-p", prompt, "-n", generated, "-d", line.depth, "-r", 1]
    flags += ["--no-warmup"] if prompt >= LONG else []  # it would run the whole prompt twice
    done = llama_cpp.run(programs / "llama-bench", *flags, "-o", "jsonl")
    return float(json.loads(done.stdout)["avg_ts"])


def compare(exoc: Path, programs: Path, line: Line, file: Path, threads: int, rounds: int) -> str:
    ours = []
    theirs: dict[str, list[float]] = {"on": [], "off": []}
    for _ in range(rounds):
        ours.append(time_exoc(exoc, line, file, threads))
        for flash, speeds in theirs.items():
            speeds.append(time_llama_cpp(programs, line, file, threads, flash))
    speed, share = map(median, zip(*ours, strict=True))
    peer = max(map(median, theirs.values()))
    limit = "peak" if line.work == "prefill" else "bandwidth"
    figures = f"{speed:,.1f} | {peer:,.1f} | {speed / peer:.2f}x | {share:.0%} of {limit}"
    return f"| {line.title} | {figures} |"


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


def prepare(lines: list[Line], models: Path) -> None:
    """Make the shapes' files if they are needed. Real models must be there already."""
    here = Path(__file__).parent
    for line in lines:
        file = line.file(models)
        if file.exists():
            continue
        if line.model in EXPERT_TITLES:
            print(f"making {file}", file=sys.stderr)
            llama_cpp.run(sys.executable, here / "expert_shapes.py", models, file.stem)
        elif line.model == "8b":
            print(f"making {file}", file=sys.stderr)
            llama_cpp.run(sys.executable, here / "shape_8b.py", file)
        elif line.model == "1b":
            print(f"making the 1B shape in {models}", file=sys.stderr)
            llama_cpp.run(sys.executable, here / "shapes.py", models)
        else:
            script = f"testdata/scripts/real_models.py {models} --large"
            sys.exit(f"{file} is missing; make it with {script}")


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

    prepare(lines, args.models)
    builds = [llama_cpp.avx2_binaries() if line.avx2 else llama_cpp.binaries() for line in lines]
    print("| Work | exoc, tok/s | llama.cpp, tok/s | Ratio | Share of limit |")
    print("|---|--:|--:|--:|--:|", flush=True)
    for line, programs in zip(lines, builds, strict=True):
        file = line.file(args.models)
        row = compare(args.exoc.resolve(), programs, line, file, args.threads, args.rounds)
        print(row, flush=True)


if __name__ == "__main__":
    main()
