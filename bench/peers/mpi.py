"""Time an all-reduce between two ranks in exoc and in Open MPI, and print a Markdown table.

The two alternate, and each figure is the median over the rounds. Open MPI is timed as it comes and
with the settings that suit small messages. Each run's figures go to standard error.
"""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import compare
import llama_cpp

MPIRUN = "mpirun --allow-run-as-root -n 2 --bind-to core --mca oob_tcp_if_include lo"
VADER = "--mca pml ob1 --mca btl self,vader"
UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_RNDV_THRESH=inf"
ONE_HOP = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 3"
# Above its eager limit, which is 4 KiB in shared memory, a message waits for a handshake.
SETTINGS = {
    "shm": {
        "defaults": VADER,
        "eager": f"{VADER} {ONE_HOP} --mca btl_vader_eager_limit 32768",
        "UCX": f"{UCX} {ONE_HOP} -x UCX_TLS=sm,self",
    },
    "tcp": {
        "defaults": "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
        "UCX": f"{UCX} {ONE_HOP} -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo"
        " -x UCX_TCP_TX_SEG_SIZE=32k",
    },
}


def time_exoc(args: argparse.Namespace, transport: str) -> float:
    exoc = [*(MPIRUN.split() if args.launch else []), args.exoc.resolve()]
    flags = ["--transport", transport, "--bytes", args.bytes, "--json"]
    results = json.loads(llama_cpp.run(*exoc, "bench", "collective", *flags).stdout)["results"]
    return float(results[0]["us"])  # not sealed, as Open MPI's is not


def time_mpi(program: Path, settings: str, size: int) -> float:
    return float(llama_cpp.run(*MPIRUN.split(), *settings.split(), program, size).stdout)


def row(args: argparse.Namespace, program: Path, transport: str) -> str:
    has_ucx = "MCA pml: ucx" in llama_cpp.run("ompi_info").stdout
    runs: compare.Runs = {"exoc": partial(time_exoc, args, transport)}
    for name, settings in SETTINGS[transport].items():
        if has_ucx or name != "UCX":
            runs[name] = partial(time_mpi, program, settings, args.bytes)
    theirs = compare.alternate(transport, runs, args.rounds)
    ours = theirs.pop("exoc")
    best = min(theirs, key=theirs.__getitem__)
    plain, tuned = (
        f"{theirs[name]:.2f} | {theirs[name] / ours:.2f}x" for name in ("defaults", best)
    )
    return f"| {args.bytes:,} bytes, {transport} | {ours:.2f} | {plain} | {tuned} | {best} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", default="shm,tcp", help="names, joined by commas")
    parser.add_argument("--list", action="store_true", help="print the lines' names")
    parser.add_argument("--bytes", type=int, default=8192, help="default: 8192")
    parser.add_argument(
        "--launch", action="store_true", help="exoc's ranks too are mpirun's, bound to cores"
    )
    args = compare.parse(parser, threads=False, models=False)
    if args.list:
        print("\n".join(SETTINGS))
        return
    transports = compare.choose(args.lines, list(SETTINGS))
    if not shutil.which("mpicc"):
        sys.exit("this needs Open MPI; on Debian, install libopenmpi-dev and openmpi-bin")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "all_reduce"
        llama_cpp.run("mpicc", "-O3", "-o", program, Path(__file__).with_name("all_reduce.c"))
        print("| Sum | exoc, µs | Open MPI, µs | exoc's lead | At its best, µs | Lead | Settings |")
        print("|---|--:|--:|--:|--:|--:|---|", flush=True)
        for transport in transports:
            print(row(args, program, transport), flush=True)


if __name__ == "__main__":
    main()
