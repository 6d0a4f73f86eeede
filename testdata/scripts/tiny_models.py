"""Write the tiny random models in testdata/models.

Beside each model, expected.safetensors holds `tokens` [T] and the reference's `logits` [T, vocab].
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import mlx_lm
import numpy as np
import safetensors.torch
import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "peers"))

import llama_cpp
import reference
import released
import released_v4
import routing
import tiny_cases
import tiny_families
import tiny_indexed
import tiny_nemotron
import tiny_tokenizers
from tiny_cases import Case

TESTDATA = Path(__file__).resolve().parents[1]
CASES = {
    case.name: case
    for module in (tiny_cases, tiny_families, tiny_indexed, tiny_nemotron)
    for case in module.CASES
}

# How far apart, in logits, a router's last chosen and first rejected expert must be. Engines round
# the activations of quantized models, so those need more.
MARGIN, QUANTIZED_MARGIN = 0.04, 0.12

# For some families llama.cpp's converter expects the release's own vocabulary.
TINY_VOCABULARY = "import conversion.{0}; conversion.{0}.{1}.set_vocab = TextModel._set_vocab_gpt2"
# Some need the keys that transformers drops. Without AutoConfig they read config.json themselves.
RAW_CONFIG = "import conversion.base; conversion.base.AutoConfig = None"
CONVERTER_PRELUDES = {
    "deepseek_v32": TINY_VOCABULARY.format("deepseek", "DeepseekV32Model"),
    "glm_moe_dsa": TINY_VOCABULARY.format("glm", "GlmMoeDsaModel"),
    "nemotron_h": TINY_VOCABULARY.format("nemotron", "NemotronHModel") + "\n" + RAW_CONFIG,
    "gemma4": TINY_VOCABULARY.format("gemma", "Gemma4Model"),
    "glm4_moe": TINY_VOCABULARY.format("glm", "Glm4MoeModel"),
    "glm4_moe_lite": TINY_VOCABULARY.format("glm", "Glm4MoeLiteModel"),
    "step3p5": RAW_CONFIG,
    "kimi_k2": "import transformers as t; t.CONFIG_MAPPING.register('kimi_k2', t.DeepseekV3Config)",
}

# Kimi K2's release brings its own class for this type, and tokenizers are found through it.
transformers.CONFIG_MAPPING.register("kimi_k2", transformers.DeepseekV3Config)


def randomize(model: reference.Model, random: np.random.Generator) -> None:
    """Give every tensor values that matter: norms of 1 and biases of 0 would hide mistakes."""
    for name, parameter in sorted(model.named_parameters()):
        noise = torch.from_numpy(random.standard_normal(parameter.shape))
        if parameter.ndim > 1:
            parameter.copy_(noise * parameter.shape[1] ** -0.5)
        else:
            parameter.copy_(0.3 * noise + (0 if name.endswith(".bias") else 1))


def packing(case: Case) -> str:
    """Return how the Hugging Face form of a case packs its experts."""
    if case.name.startswith("deepseek_v4") and "mxfp4" in case.name:
        return "v4 experts" if "-gguf-" in case.name else "v4"  # the converter would round FP8
    if "mxfp4" in case.name or case.name == "gpt_oss-mlx-bf16":  # mlx-lm reads no other GPT-OSS
        return "mxfp4"
    return "int4" if "int4" in case.name else ""


def write_hugging_face(case: Case, folder: Path, random: np.random.Generator) -> None:
    def write_json(name: str, value: object) -> None:
        (folder / name).write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")

    folder.mkdir()
    if case.released:
        # mlx-lm drops draft layers, but knows DeepSeek's only by its released number.
        draft = "-mlx" not in case.name
        released.write(case.config, folder, random, packing=packing(case), draft=draft)
    else:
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


def write_gguf(case: Case, origin: Path, folder: Path) -> None:
    kind = case.name.rpartition("-")[2]
    file = origin / "model.gguf"
    quantized = kind.startswith("q")
    first = "f32" if quantized else "q8_0" if kind == "mxfp4" else kind
    prelude = CONVERTER_PRELUDES.get(case.config["model_type"], "")
    llama_cpp.convert(origin, file, first, pre_tokenizer="gpt-2", prelude=prelude)
    if quantized:
        llama_cpp.quantize(file, file, kind, pure=not kind.endswith("_m"))
    folder.mkdir()
    if case.gguf_part_tensors:
        split = llama_cpp.binaries() / "llama-gguf-split"
        llama_cpp.run(split, "--split-max-tensors", case.gguf_part_tensors, file, folder / "model")
    else:
        shutil.copy(file, folder)


def write_mlx(case: Case, origin: Path, folder: Path) -> None:
    def override(module: str, _: object) -> object:
        return next((v for end, v in case.mlx_overrides.items() if module.endswith(end)), True)

    config = json.loads((origin / "config.json").read_text())
    if config["model_type"] in ("gemma3", "gemma4"):  # mlx-lm looks for the size only here
        config["vocab_size"] = config["text_config"]["vocab_size"]
        (origin / "config.json").write_text(json.dumps(config))
    if config["model_type"] == "deepseek_v4":
        file = shutil.copytree(origin, folder) / "model.safetensors"
        tensors = released_v4.as_mlx(safetensors.torch.load(file.read_bytes()))
        safetensors.torch.save_file(tensors, file, {"format": "mlx"})
        return
    if case.twin:
        mlx_lm.convert(str(origin), str(folder), dequantize=bool(packing(case)))
    elif packing(case):
        # mlx-lm leaves the experts as they are, and records them as the default.
        mlx_lm.convert(
            str(origin), str(folder), quantize=True, q_bits=8, q_group_size=case.mlx_group
        )
    else:
        mlx_lm.convert(
            str(origin),
            str(folder),
            quantize=True,
            q_bits=int(case.name[-1]),
            q_group_size=case.mlx_group,
            quant_predicate=override if case.mlx_overrides else case.mlx_recipe or None,
        )
    (folder / "README.md").unlink()


def write_expected(case: Case, origin: Path, folder: Path, random: np.random.Generator) -> None:
    def draw() -> torch.Tensor:
        ordinary = (len(tiny_tokenizers.SPECIALS), tiny_tokenizers.SIZE)
        return torch.from_numpy(random.integers(*ordinary, case.tokens, dtype=np.int32))

    if "-gguf-" in case.name:
        model = reference.load_gguf(origin, origin / "model.gguf")
    elif "-mlx" in case.name:
        model = reference.load_mlx(origin, folder)
    else:
        model = reference.load(folder)
    quantized = re.search(r"-mlx\d|-gguf-q|fp4|int4", case.name)
    tokens = routing.clear_tokens(model, draw, QUANTIZED_MARGIN if quantized else MARGIN)
    expected = {"tokens": tokens, "logits": reference.logits(model, tokens)}
    safetensors.torch.save_file(expected, folder / "expected.safetensors")


def write_case(case: Case) -> None:
    random = np.random.default_rng(zlib.crc32((case.twin or case.name).encode()))
    folder = TESTDATA / "models" / case.name
    with llama_cpp.staged(folder) as partial, tempfile.TemporaryDirectory() as scratch:
        origin = Path(scratch) / "tiny"
        write_hugging_face(case, origin, random)
        if "-gguf-" in case.name:
            write_gguf(case, origin, partial)
        elif "-mlx" in case.name:
            write_mlx(case, origin, partial)
        else:
            shutil.copytree(origin, partial)
        if case.twin:
            (partial / "expected.safetensors").symlink_to(f"../{case.twin}/expected.safetensors")
        else:
            write_expected(case, origin, partial, random)
        if folder.exists():
            shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the models to write (default: all)")
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    for name in names:
        print(name, file=sys.stderr)
        write_case(CASES[name])


if __name__ == "__main__":
    main()
