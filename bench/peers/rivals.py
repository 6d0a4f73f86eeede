"""Time one line on llama.cpp or ik_llama.cpp, with one of the settings that may be its best."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import llama_cpp
from lines import Line

Flags = list[str | int | Path]
Timer = Callable[[Line, Flags], float]  # tokens a second, of all sequences together


def batch_flags(line: Line) -> Flags:
    depth = max(line.depth, 1)
    context = line.batch * (depth + line.tokens)
    return ["-c", context, "-npp", depth, "-ntg", line.tokens, "-npl", line.batch]


def time_llama_cpp(line: Line, flags: Flags, *, flash: bool) -> float:
    programs = llama_cpp.avx2_binaries() if line.avx2 else llama_cpp.binaries()
    flags = [*flags, "-fa", "on" if flash else "off", "-dev", "none"]
    if line.batch > 1:
        flags += [*batch_flags(line), "--output-format", "jsonl"]
        done = llama_cpp.run(programs / "llama-batched-bench", *flags)
        return float(json.loads(done.stdout)["speed_tg"])
    prompt, generated = (line.tokens, 0) if line.work == "prefill" else (0, line.tokens)
    flags += ["-p", prompt, "-n", generated, "-d", line.depth, "-r", 1]
    flags += ["--no-warmup"] if prompt and line.long else []  # it would run the whole prompt twice
    done = llama_cpp.run(programs / "llama-bench", *flags, "-o", "jsonl")
    return float(json.loads(done.stdout)["avg_ts"])


def time_ik(programs: Path, line: Line, flags: Flags, *, flash: bool, repack: bool) -> float:
    flags = [*flags, "-fa", int(flash)]
    if line.batch > 1:
        flags += [*batch_flags(line), *(["-rtr"] if repack else [])]
        done = llama_cpp.run(programs / "llama-batched-bench", *flags)
        rows = [row for row in (done.stdout + done.stderr).splitlines() if row.startswith("|")]
        header, figures = ([cell.strip() for cell in rows[i].split("|")] for i in (0, 2))
        return float(figures[header.index("S_TG t/s")])
    if line.depth:
        flags += ["-p", 0, "-n", 0, "-gp", f"{line.depth},{line.tokens}"]
    else:
        flags += (
            ["-p", line.tokens, "-n", 0] if line.work == "prefill" else ["-p", 0, "-n", line.tokens]
        )
    done = llama_cpp.run(
        programs / "llama-bench", *flags, "-rtr", int(repack), "-r", 1, "-o", "json"
    )
    return float(json.loads(done.stdout[done.stdout.index("[\n") :])[0]["avg_ts"])


def rivals() -> dict[str, dict[str, Timer]]:
    """Return each engine's settings, with ik_llama.cpp's if IK_LLAMA_CPP names its programs."""
    found: dict[str, dict[str, Timer]] = {
        "llama.cpp": {
            "llama-flash": partial(time_llama_cpp, flash=True),
            "llama-plain": partial(time_llama_cpp, flash=False),
        }
    }
    if folder := os.environ.get("IK_LLAMA_CPP"):
        if not Path(folder, "llama-bench").exists():
            sys.exit(f"IK_LLAMA_CPP: no llama-bench in {folder}; name the folder of its programs")
        timer = partial(time_ik, Path(folder))
        found["ik_llama.cpp"] = {
            "ik-flash-repack": partial(timer, flash=True, repack=True),
            "ik-plain-repack": partial(timer, flash=False, repack=True),
            "ik-flash": partial(timer, flash=True, repack=False),
        }
    return found
