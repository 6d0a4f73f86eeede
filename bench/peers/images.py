"""Time exoc and diffusers on an image model's blocks and decoder, and print a Markdown table.

Both have random weights at the released widths, and exoc's blocks have 8 bits. The two alternate.
PyTorch's figure is that of its best type and memory format, after a run to warm up.
"""

import argparse
import json
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch

import llama_cpp
from compare import Runs, alternate, choose, parse, positive

TYPES = (torch.float32, torch.bfloat16, torch.float16)
TOKEN_SIDE, LATENT_SIDE, PROMPT_TOKENS, WIDTH = 16, 8, 512, 3072
# A way that takes so many times the best one's time on a small picture is not tried on a large one.
TRIAL_SIDE, HOPELESS = 64, 2
# Takes a picture's side, and runs once.
Work = Callable[[int], object]


@dataclass(frozen=True)
class Line:
    title: str
    flags: str
    ways: Callable[[], dict[str, Work]]


def hopeful_types(operation: Callable[[torch.Tensor], object], *shape: int) -> list[torch.dtype]:
    """Leave out those that the processor lacks, in which even a small picture takes minutes."""
    times = {
        dtype: min(timeit.repeat(partial(operation, torch.randn(shape, dtype=dtype)), number=1))
        for dtype in TYPES
    }
    return [dtype for dtype in TYPES if times[dtype] < HOPELESS * min(times.values())]


def run_blocks(model: Any, dtype: torch.dtype, side: int) -> None:
    """Leave out the modulations, which exoc works out once for all steps."""
    rows, tokens = (side // TOKEN_SIDE) ** 2, min(side, PROMPT_TOKENS)
    image, text = (torch.randn(1, n, WIDTH, dtype=dtype) for n in (rows, tokens))
    angles = model.pos_embed(torch.zeros(tokens + rows, 3))
    for block in (*model.transformer_blocks, *model.single_transformer_blocks):
        text, image = block(image, text, torch.zeros(1, WIDTH, dtype=dtype), angles)


class Constant(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.numbers = torch.nn.Parameter(torch.randn(1, width))

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        return self.numbers


def blocks(single: int) -> dict[str, Work]:
    ways: dict[str, Work] = {}
    for dtype in hopeful_types(lambda x: torch.nn.functional.linear(x, x), 256, 256):
        model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=single)
        for module in list(model.modules()):
            if type(module).__name__.startswith("AdaLayerNormZero"):
                module.linear = Constant(module.linear.out_features)
        ways[str(dtype)] = partial(run_blocks, torch.nn.Module.to(model, dtype), dtype)
    return ways


def run_decoder(decoder: Any, dtype: torch.dtype, layout: torch.memory_format, side: int) -> None:
    latents = torch.randn(1, 16, side // LATENT_SIDE, side // LATENT_SIDE, dtype=dtype)
    if isinstance(decoder, diffusers.AutoencoderKLQwenImage):
        latents = latents.unsqueeze(2)
    decoder.decode(latents.contiguous(memory_format=layout))


def decoders(make: Callable[[], Any], channels_last: torch.memory_format) -> dict[str, Work]:
    ways: dict[str, Work] = {}
    for dtype in hopeful_types(
        lambda x: torch.nn.functional.conv2d(x, x[..., :3, :3]), 32, 32, 8, 8
    ):
        for layout in (torch.contiguous_format, channels_last):
            decoder = make().eval()
            for weight in decoder.parameters():
                suits = weight.dim() == (4 if layout == torch.channels_last else 5)
                weight.data = weight.data.to(
                    dtype, memory_format=layout if suits else torch.preserve_format
                )
            ways[f"{dtype}, {layout}"] = partial(run_decoder, decoder, dtype, layout)
    return ways


def flux_autoencoder() -> Any:
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
        latent_channels=16,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


LINES = {
    "block": Line("FLUX, a block of two streams", "--layers 1", partial(blocks, 0)),
    "blocks": Line("FLUX, a block of each kind", "--layers 2", partial(blocks, 1)),
    "flux-decoder": Line(
        "FLUX, the decoder", "--decoder", partial(decoders, flux_autoencoder, torch.channels_last)
    ),
    "qwen-decoder": Line(
        "Qwen-Image, the decoder",
        "--decoder --shape qwen-image",
        partial(decoders, diffusers.AutoencoderKLQwenImage, torch.channels_last_3d),
    ),
}


def time_pytorch(work: Work, side: int) -> float:
    start = time.monotonic()
    with torch.inference_mode():
        work(side)
    return time.monotonic() - start


def time_exoc(exoc: Path, line: Line, side: int, threads: int) -> float:
    flags: list[str | int] = ["--size", f"{side}x{side}", "--steps", 1, "--threads", threads]
    flags += [] if "--decoder" in line.flags else ["--tokens", min(side, PROMPT_TOKENS)]

    done = llama_cpp.run(
        exoc, "bench", "image", "--device=cpu", "--json", *line.flags.split(), *flags
    )
    return float(json.loads(done.stdout)["seconds"])


def compare(exoc: Path, line: Line, side: int, threads: int, rounds: int) -> str:
    ways = line.ways()
    trials = {
        name: min(time_pytorch(work, TRIAL_SIDE) for _ in range(2)) for name, work in ways.items()
    }
    runs: Runs = {}
    for name, work in ways.items():
        if trials[name] < HOPELESS * min(trials.values()):
            runs[name] = partial(time_pytorch, work, side)
            runs[name]()
    times = alternate(
        line.title, {"exoc": partial(time_exoc, exoc, line, side, threads)} | runs, rounds
    )
    ours = times.pop("exoc")
    best = min(times, key=times.__getitem__)
    figures = f"{ours:.2f} | {times[best]:.2f} | {times[best] / ours:.2f}x"
    return f"| {line.title}, {side}x{side} | {figures} | {best.replace('torch.', '')} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", default="*", help="names or patterns, joined by commas")
    parser.add_argument("--list", action="store_true", help="print the lines' names")
    parser.add_argument("--side", type=positive, default=512, help="in pixels (512)")
    args = parse(parser, models=False)
    if args.list:
        print("\n".join(f"{name:30}{line.title}" for name, line in LINES.items()))
        return
    names = choose(args.lines, list(LINES))
    torch.set_num_threads(args.threads)
    print("| Work | exoc, s | PyTorch, s | Ratio | PyTorch's best |")
    print("|---|--:|--:|--:|---|", flush=True)
    for name in names:
        row = compare(args.exoc.resolve(), LINES[name], args.side, args.threads, args.rounds)
        print(row, flush=True)


if __name__ == "__main__":
    main()
