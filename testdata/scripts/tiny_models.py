"""Write the tiny random models in testdata/models, and the blocks in testdata/formats.

Beside each model, expected.safetensors holds `tokens` [T] and the reference's `logits` [T, vocab].
"""

import argparse
import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import gguf
import mlx_lm
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from numpy.typing import NDArray

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "peers"))

import llama_cpp
import reference
import tiny_tokenizers
from tiny_cases import CASES, Case

TESTDATA = Path(__file__).resolve().parents[1]

# Where each block type keeps its f16 scales.
SCALE_OFFSETS = {
    "Q4_0": [0],
    "Q5_0": [0],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def randomize(model: reference.Model, random: np.random.Generator) -> None:
    """Give every tensor values that matter: norms of 1 and biases of 0 would hide mistakes."""
    for name, parameter in sorted(model.named_parameters()):
        noise = torch.from_numpy(random.standard_normal(parameter.shape))
        if parameter.ndim > 1:
            parameter.copy_(noise * parameter.shape[1] ** -0.5)
        else:
            parameter.copy_(0.3 * noise + (0 if name.endswith(".bias") else 1))


def write_hugging_face(case: Case, folder: Path, random: np.random.Generator) -> None:
    def write_json(name: str, value: object) -> None:
        (folder / name).write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")

    folder.mkdir()
    write_json("config.json", case.config)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = reference.auto_class(config).from_config(config).requires_grad_(False)
    randomize(model, random)
    model.save_pretrained(folder, max_shard_size=case.shard_size)
    write_json("config.json", case.config)  # saving rewrote it in the newest style
    write_json(
        "generation_config.json",
        {"bos_token_id": tiny_tokenizers.BOS, "eos_token_id": [tiny_tokenizers.EOS, 0]},
    )
    if case.sentencepiece:
        tiny_tokenizers.write_sentencepiece(folder)
    else:
        tiny_tokenizers.write_byte_level(folder)


def write_gguf(case: Case, origin: Path, folder: Path) -> reference.Model:
    kind = case.name.rpartition("-")[2]
    file = origin / "model.gguf"
    quantized = kind.startswith("q")
    llama_cpp.convert(origin, file, "f32" if quantized else kind, pre_tokenizer="gpt-2")
    if quantized:
        llama_cpp.quantize(file, file, kind, pure=not kind.endswith("_m"))
    folder.mkdir()
    if case.gguf_part_tensors:
        split = llama_cpp.binaries() / "llama-gguf-split"
        llama_cpp.run(split, "--split-max-tensors", case.gguf_part_tensors, file, folder / "model")
    else:
        shutil.copy(file, folder)
    return reference.load_gguf(origin, file)


def write_mlx(case: Case, origin: Path, folder: Path) -> reference.Model:
    def setting(module: str, _: object) -> object:
        return next((v for end, v in case.mlx_overrides.items() if module.endswith(end)), True)

    mlx_lm.convert(
        str(origin),
        str(folder),
        quantize=True,
        q_bits=int(case.name[-1]),
        q_group_size=case.mlx_group,
        quant_predicate=setting,
    )
    (folder / "README.md").unlink()
    return reference.load_mlx(origin, folder)


def write_case(case: Case) -> None:
    random = np.random.default_rng(zlib.crc32(case.name.encode()))
    folder = TESTDATA / "models" / case.name
    with llama_cpp.staged(folder) as partial, tempfile.TemporaryDirectory() as scratch:
        origin = Path(scratch) / "tiny"
        write_hugging_face(case, origin, random)
        if "-gguf-" in case.name:
            model = write_gguf(case, origin, partial)
        elif "-mlx" in case.name:
            model = write_mlx(case, origin, partial)
        else:
            model = reference.load(shutil.copytree(origin, partial))
        ordinary = (len(tiny_tokenizers.SPECIALS), tiny_tokenizers.SIZE)
        tokens = torch.from_numpy(random.integers(*ordinary, case.tokens, dtype=np.int32))
        expected = {"tokens": tokens, "logits": reference.logits(model, tokens)}
        safetensors.torch.save_file(expected, partial / "expected.safetensors")
        if folder.exists():
            shutil.rmtree(folder)


def write_blocks(rows: int = 5, width: int = 512) -> None:
    """Write random blocks of each GGUF type as TYPE.raw, and gguf-py's reading as TYPE.values.

    TYPE.rounded is what becomes of `floats` in the two types that --quantize follows.
    """
    random = np.random.default_rng(0)
    tensors: dict[str, NDArray[np.generic]] = {}
    for name, offsets in SCALE_OFFSETS.items():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (rows * width // weights, size), dtype=np.uint8)
        for offset in offsets:
            scales = random.normal(0, 0.01, (len(blocks), 1)).astype("<f2")
            scales[-1] = 3e-6  # subnormal, as the scales of real K-quants often are
            blocks[:, offset : offset + 2] = scales.view(np.uint8)
        tensors[f"{name}.raw"] = blocks.reshape(rows, -1)
        tensors[f"{name}.values"] = gguf.dequantize(blocks.reshape(rows, -1), kind)
    floats = random.standard_normal((rows, width), dtype=np.float32)
    tensors["floats"] = floats
    floats[0, :32] = 0
    floats[1] = np.resize([127, -127, 0.5, -0.5, 1.5, -2.5, 63.5, -7.9375], width)  # ties
    floats[2] *= 1e-4  # subnormal scales
    for name in ["Q4_0", "Q8_0"]:
        kind = gguf.GGMLQuantizationType[name]
        tensors[f"{name}.rounded"] = gguf.dequantize(gguf.quantize(floats, kind), kind)
    with llama_cpp.staged(TESTDATA / "formats" / "blocks.safetensors") as partial:
        safetensors.numpy.save_file(tensors, partial)


def main() -> None:
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to write (default: all)")
    names = parser.parse_args().names or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"no such model in tiny_cases.py: {', '.join(sorted(unknown))}")
    write_blocks()
    for name in names:
        print(name, file=sys.stderr)
        write_case(cases[name])


if __name__ == "__main__":
    main()
