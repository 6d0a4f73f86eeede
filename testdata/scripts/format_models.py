"""Write two whole checkpoints of small floats to testdata/formats, MTP layers included.

Their logits are those of transformers on the weights as ModelOpt dequantizes them; see
format_cases.py for its installation.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

import reference
import released
from format_cases import FORMATS, Tensors, by_modelopt

MODELS = FORMATS.parent / "models"


def as_deepseek(name: str, weight: torch.Tensor) -> Tensors:
    stored = by_modelopt(weight, "block")
    scales = stored["weight_scale"][:, 0, :, 0]
    return {"weight": stored["weight"], "weight_scale_inv": scales, "values": stored["values"]}


def mixed(name: str, weight: torch.Tensor) -> Tensors:
    forms = {"^mtp": "block", r"\.experts|lm_head": "nvfp4", "shared": "mxfp8", "self_attn": "row"}
    form = next((form for pattern, form in forms.items() if re.search(pattern, name)), "tensor")
    cache = {f"{x}_scale": torch.tensor(1.0) for x in "kv" if f".{x}_proj" in name}
    return by_modelopt(weight, form) | cache


def write(
    name: str,
    origin: str,
    changes: dict[str, Any],
    modules: str,
    quantize: Callable[[str, torch.Tensor], Tensors],
) -> None:
    """Write a model like a tiny one, with the matrices that match `modules` quantized."""
    config = json.loads((MODELS / origin / "config.json").read_text()) | changes
    folder, random = FORMATS / name, np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch)
        floats = {key: value for key, value in config.items() if key != "quantization_config"}
        released.write(floats, plain, random, packing="", draft=True)
        tensors = safetensors.torch.load_file(plain / "model.safetensors")
        stored = {key: tensor.clone() for key, tensor in tensors.items()}
        for key in [key for key in stored if re.search(rf"({modules})\.weight$", key)]:
            own = quantize(key, stored.pop(key).float())
            tensors[key] = own.pop("values").contiguous()
            stored |= {key.removesuffix("weight") + end: t.contiguous() for end, t in own.items()}
        safetensors.torch.save_file(tensors, plain / "model.safetensors")
        tokens = torch.from_numpy(random.integers(0, config["vocab_size"], 24, dtype=np.int32))
        logits = reference.logits(reference.load(plain), tokens)
    safetensors.torch.save_file(stored, folder / "model.safetensors")
    expected = {"tokens": tokens, "logits": logits}
    safetensors.torch.save_file(expected, folder / "expected.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(MODELS / origin / file, folder)


def main() -> None:
    # A head has 160 rows of kv_b_proj, so the squares of scales lie across its halves and its ends.
    sizes = {"kv_lora_rank": 160, "qk_nope_head_dim": 96, "v_head_dim": 64}
    sizes |= {"intermediate_size": 256, "num_hidden_layers": 2}
    blocks = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    changes = sizes | {"quantization_config": blocks}
    write("deepseek_v3-fp8", "deepseek_v3-bf16", changes, r"(attn|mlp).*_proj\w*", as_deepseek)
    # ModelOpt's settings may be in a file of their own, so this config has none.
    layers = {"num_hidden_layers": 2}
    write("qwen3_next-nvfp4-fp8", "qwen3_next-bf16", layers, r"_proj\w*|lm_head", mixed)


if __name__ == "__main__":
    main()
