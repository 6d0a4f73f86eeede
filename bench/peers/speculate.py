"""Time speculation in `exoc serve` and llama.cpp's server on the fixed prompts; print Markdown.

Each setting has a server, and they take turns at each prompt. All read the same tokens, and reply
greedily. A speed is the tokens after each reply's first, over the time that the server gives them.
Each round starts new servers, since some would remember their replies.

settings:
  exoc, exoc-draft, exoc-off   by lookup alone, with the draft model too, and with neither
  plain, default, cache        llama.cpp with nothing, --spec-default and ngram-cache
  simple-N-M, map-N-M, map4-N-M, mod-N-M
                               its n-gram kinds, which match N tokens and guess M
  draft-M-P                    its draft model, which guesses M while it is at least P sure
  A+B                          an n-gram kind, and then the draft model
  sweep                        plain, and a choice of llama.cpp's others
"""

import argparse
import json
import os
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import compare
import llama_cpp
from lines import Line, prepare
from servers import Command, Server, llama_program, post

SET = json.loads((llama_cpp.ROOT / "bench" / "speculate_prompts.json").read_text())
# llama.cpp multiplies four rows at a time, so these guess one short of a multiple of four.
SWEEP = (
    "plain,default,cache,simple-2-3,simple-3-7,simple-4-15,map-3-7,map4-3-7,mod-2-3,mod-4-7,"
    "draft-3-0,draft-7-0.75,simple-3-7+draft-3-0.75"
)
USUAL = "exoc,exoc-draft,plain,default,mod-4-7,draft-3-0"
NGRAMS = {"simple": "ngram-simple", "map": "ngram-map-k", "map4": "ngram-map-k4v"}
Args = argparse.Namespace


@dataclass
class Work:
    tokens: int = 0
    seconds: float = 0
    note: str = ""


Speeds = dict[str, float]  # by kind


def llama_flags(setting: str, draft: Path) -> Command:
    types: list[str] = []
    flags: Command = []
    for part in setting.split("+"):
        match part.split("-"):
            case ["plain"]:
                pass
            case ["default"]:
                flags += ["--spec-default"]
            case ["cache"]:
                types += ["ngram-cache"]
            case [kind, n, m] if name := NGRAMS.get(kind):
                types += [name]
                flags += [f"--spec-{name}-size-n", n, f"--spec-{name}-size-m", m]
            case ["mod", n, m]:
                types += ["ngram-mod"]
                flags += ["--spec-ngram-mod-n-match", n, "--spec-ngram-mod-n-max", m]
                flags += ["--spec-ngram-mod-n-min", 1]
            case ["draft", m, p]:
                types += ["draft-simple"]
                flags += ["-md", draft, "--spec-draft-n-max", m, "--spec-draft-p-min", p]
            case _:
                sys.exit(f"there is no setting {part!r}; --help lists them")
    return [*flags, "--spec-type", ",".join(types)] if types else flags


def make_servers(args: Args, file: Path, draft: Path, slots: str) -> dict[str, Server]:
    ours: dict[str, str | Path] = {"exoc": "lookup", "exoc-draft": draft, "exoc-off": "off"}
    servers = {}
    for name in args.settings.lower().replace("sweep", SWEEP).split(","):
        if name in ours:
            servers[name] = Server(args.exoc, file, args.threads, more=("--draft", ours[name]))
            continue
        for flash in args.flash:
            more = (*llama_flags(name, draft), "--slot-save-path", slots)
            program = llama_program("llama-server")
            servers[f"{name}, flash {flash}"] = Server(program, file, args.threads, flash, more)
    return servers


def ask_exoc(port: int, prompt: Any, limit: int) -> Work:
    request = {
        "messages": [{"role": "user", "content": prompt["text"]}],
        "tools": [{"type": "function", "function": tool} for tool in prompt.get("tools", [])],
        "options": {"temperature": 0, "num_predict": limit},
    }
    reply = post(port, "/api/chat", request | {"stream": False})
    if reply["prompt_eval_count"] != len(prompt["tokens"]):
        sys.exit(f"exoc serve did not read the tokens that were listed for {prompt['name']}")
    return Work(reply["eval_count"] - 1, reply["eval_duration"] / 1e9)


def complete(port: int, tokens: list[int], limit: int) -> Any:
    request = {"prompt": tokens, "n_predict": limit, "temperature": 0, "top_k": 1}
    return post(port, "/completion", request)["timings"]


def ask_llama_cpp(port: int, server: Server, prompt: Any, limit: int) -> Work:
    post(port, "/slots/0?action=restore", {"filename": server.flash})
    timings = complete(port, prompt["tokens"], limit)
    if timings["prompt_n"] > 1:
        print(f"llama.cpp read {timings['prompt_n']} tokens again", file=sys.stderr)
    guesses = f", {timings.get('draft_n_accepted', 0)} of {timings.get('draft_n', 0)} guesses right"
    return Work(timings["predicted_n"] - 1, timings["predicted_ms"] / 1e3, guesses)


def play(servers: dict[str, Server], prompts: list[Any], limit: int, sums: Any) -> None:
    """Add one round to the sums, which are by setting and kind."""
    context = max(len(prompt["tokens"]) for prompt in prompts) + 2 * limit
    # One server reads each prompt for all that lay out their cache as it does. It has the draft
    # model if any has, so that the saved slot holds that one's cache too.
    by_draft = sorted(servers.items(), key=lambda item: "-md" in item[1].more)
    readers = {server.flash: name for name, server in by_draft if server.flash}
    with ExitStack() as stack:
        ports = {name: stack.enter_context(s.running(1, context)) for name, s in servers.items()}
        for i, prompt in enumerate(prompts):
            for flash, name in readers.items():
                complete(ports[name], prompt["tokens"][:-1], 0)
                post(ports[name], "/slots/0?action=save", {"filename": flash})
            for name, server in list(servers.items())[:: -1 if i % 2 else 1]:
                if server.flash:
                    work = ask_llama_cpp(ports[name], server, prompt, limit)
                else:
                    work = ask_exoc(ports[name], prompt, limit)
                sums[name][prompt["kind"]].tokens += work.tokens
                sums[name][prompt["kind"]].seconds += work.seconds
                took = f"{work.tokens} tokens in {work.seconds:.2f} s{work.note}"
                print(f"{prompt['name']}, {name}: {took}", file=sys.stderr)


def print_row(title: str, figures: Speeds, form: str) -> None:
    cells = [*figures.values(), geometric_mean(figures.values())]
    print(f"| {title} | {' | '.join(map(form.format, cells))} |")


def print_table(speeds: dict[str, Speeds], kinds: list[str]) -> None:
    print(f"| Decode, tok/s | {' | '.join(kinds)} | Geometric mean |")
    print("|---" + "|--:" * (len(kinds) + 1) + "|")
    ranked = sorted(speeds, key=lambda name: -geometric_mean(speeds[name].values()))
    for name in ranked:
        print_row(name, speeds[name], "{:,.1f}")
    plain = [name for name in ranked if name.startswith("plain,")]
    guessing = [name for name in ranked if not name.startswith(("plain,", "exoc"))]
    others = [name for name in ranked if name == "exoc-off"] + plain[:1] + guessing[:1]
    bases = {name: speeds[name] for name in others}
    if len(guessing) > 1:
        best = {kind: max(speeds[name][kind] for name in guessing) for kind in kinds}
        bases["llama.cpp's best for each kind"] = best
    for name in (name for name in ranked if name in ("exoc", "exoc-draft")):
        for title, base in bases.items():
            print_row(
                f"{name} over {title}", {k: speeds[name][k] / base[k] for k in kinds}, "{:.2f}x"
            )


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--settings", default=USUAL, help="default: %(default)s")
    parser.add_argument("--prompts", default="*", help="names or patterns, such as '*-1,code-*'")
    parser.add_argument("--list", action="store_true", help="print the settings of the sweep")
    parser.add_argument("--model", choices=["1.7b", "135m"], default="1.7b", help="in Q4_0")
    parser.add_argument("--flash", nargs="+", choices=["on", "off"], default=["on"], help="(on)")
    parser.add_argument("--max-tokens", type=compare.positive, default=SET["max_tokens"])
    args = compare.parse(parser, rounds=1)
    if args.list:
        print(SWEEP.replace(",", "\n"))
        return
    if args.max_tokens < 8:
        parser.error("replies need at least 8 tokens")

    lines = [Line(model, "q4_0", "decode", 0) for model in (args.model, "135m")]
    prepare(lines, args.models)
    file, draft = (line.file(args.models).resolve() for line in lines)
    args.exoc = args.exoc.resolve()
    listed = llama_cpp.run(args.exoc, "bench", "speculate", file, "--list", "--json").stdout
    named = {prompt["name"]: prompt for prompt in json.loads(listed)["prompts"]}
    prompts = [named[name] for name in compare.choose(args.prompts, list(named))]
    sums: dict[str, dict[str, Work]] = defaultdict(lambda: defaultdict(Work))
    with tempfile.TemporaryDirectory() as slots:
        servers = make_servers(args, file, draft, slots)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if 1.3 * len(servers) * file.stat().st_size > memory:  # each repacks the weights
            parser.error(f"{len(servers)} servers would not fit in memory; give fewer settings")
        for _ in range(args.rounds):
            play(servers, prompts, args.max_tokens, sums)
    speeds = {
        name: {kind: work.tokens / work.seconds for kind, work in kinds.items()}
        for name, kinds in sums.items()
    }
    print_table(speeds, list(dict.fromkeys(prompt["kind"] for prompt in prompts)))


if __name__ == "__main__":
    main()
