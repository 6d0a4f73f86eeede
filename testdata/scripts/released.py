"""Write a random model with the tensors of its family's released checkpoints."""

import json
import math
import re
import tempfile
import zlib
from pathlib import Path

import mlx.core as mx
import numpy as np
import safetensors.torch
import torch
from compressed_tensors.compressors import pack_to_int32

import reference
from tiny_cases import Config

Tensors = dict[str, torch.Tensor]

KEPT_IN_F32 = r"e_score_correction_bias|router_bias"
KEPT_IN_F32_BY_QWEN3_5 = r"language_model.*(A_log|linear_attn\.norm\.weight)"
RENAMED = {
    "gemma3": {r"^vision_tower\.(?!vision_model)": "vision_tower.vision_model."},
    "kimi_k25": {
        r"^language_model\.model\.blocks": "language_model.model.layers",
        r"^model\.mm_projector": "mm_projector",
        r"encoder\.patch_embed": "patch_embed",
    },
}


def draw(family: str, name: str, noise: torch.Tensor) -> torch.Tensor:
    """Turn standard normal noise into values for a tensor, so that each of them matters."""
    if name.endswith("A_log"):
        return noise.clamp(-1.5, 1.5) - 2  # from quick to slow decay
    if name.endswith("sinks"):
        return 0.5 * noise + 2
    if name.endswith("e_score_correction_bias"):
        return 0.125 * noise
    if name.endswith("bias"):
        return 0.3 * noise
    if noise.ndim > 1:
        if family == "gpt_oss" and ".experts." in name:
            # These are [experts, in, out]. GGUF and MLX fix the limit at 7, so make values pass it.
            return noise * math.pow(noise.shape[1], -0.5) * (4 if "gate_up" in name else 1 / 8)
        return noise * math.pow(noise.shape[-1], -0.5)
    if family == "gemma4" and re.search(r"[qk]_norm", name):
        return 0.15 * noise + 0.5  # its scores have no other scale
    centred = family.startswith(("gemma3", "qwen3_next", "qwen3_5", "step3p5"))
    return 0.3 * noise + (0 if centred and "linear_attn" not in name else 1)


def coarse(family: str, name: str, like: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Draw values that bf16 and f16 both hold, even after adding 1 to a norm."""
    values = draw(family, name, torch.from_numpy(random.standard_normal(like.shape)))
    steps = 256 if like.ndim > 1 else 64
    return ((values * steps).round() / steps).bfloat16()


def randomize(family: str, model: reference.Model, random: np.random.Generator) -> None:
    for name, tensor in sorted(model.state_dict().items()):
        tensor.copy_(coarse(family, name, tensor, random))
        if family == "gpt_oss" and name.endswith("_proj"):
            tensor.copy_(reference.unpack_mxfp4(*pack_mxfp4(tensor)))


def pack_mxfp4(experts: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return GPT-OSS's blocks and scales for [experts, in, out]."""
    rows = mx.array(experts.float().mT.contiguous().numpy())
    codes, scales = (torch.from_numpy(np.array(x)) for x in mx.quantize(rows, mode="mxfp4"))
    return codes.view(torch.uint8).reshape(*scales.shape, 16), scales


def quantize_mxfp4(config: Config, tensors: Tensors) -> None:
    for name in [name for name in tensors if name.endswith("_proj")]:
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = pack_mxfp4(tensors.pop(name))
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}


def quantize_int4(config: Config, tensors: Tensors) -> None:
    for name in [name for name in tensors if ".experts." in name]:
        weight = tensors.pop(name)
        groups = torch.unflatten(weight.float(), 1, (-1, 32))
        scales = (groups.abs().amax(2) / 7.5).bfloat16()
        codes = (groups / scales[..., None]).round().clamp(-8, 7).flatten(1).to(torch.int8)
        tensors[f"{name}_packed"] = pack_to_int32(codes, 4).contiguous()
        tensors[f"{name}_scale"] = scales
        tensors[f"{name}_shape"] = torch.tensor(weight.shape, dtype=torch.int32)
    weights = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
    weights |= {"symmetric": True, "dynamic": False, "actorder": None}
    kept = ["self_attn", "shared_experts", r"mlp\.(gate|up|gate_up|down)_proj", "lm_head"]
    config["text_config"]["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": [f"re:.*{part}.*" for part in kept] + ["re:vision_tower.*", "re:mm_projector.*"],
    }


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def draft_tensors(config: Config, tensors: Tensors) -> Tensors:
    """Return the multi-token prediction layer. Only its copies of the model's ends have values."""
    family, inner = config["model_type"], config.get("text_config", config)
    root = "model.language_model." if "text_config" in config else "model."
    body, layers = under(root, tensors), inner["num_hidden_layers"]
    qwen = family.startswith(("qwen3_next", "qwen3_5"))
    if not qwen and not inner.get("num_nextn_predict_layers"):
        return {}
    norm, layer = body["norm.weight"], under(f"layers.{layers - 1}.", body)
    join = torch.outer(norm, norm.repeat(2))
    if qwen:
        norms = ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
        draft = {f"mtp.{name}.weight": norm for name in norms} | {"mtp.fc.weight": join}
        return draft | {f"mtp.layers.0.{name}": tensor for name, tensor in layer.items()}
    if family == "step3p5":
        layer = under("layers.0.", body)  # its MLP is dense, and its attention has a window
        layer |= {k: v for k, v in under("layers.1.", body).items() if "self_attn" in k}
        ends = {"transformer.shared_head.norm": norm}
        ends["transformer.shared_head.output"] = tensors["lm_head.weight"]
    else:
        ends = {"embed_tokens": body["embed_tokens.weight"], "shared_head.norm": norm}
        ends["shared_head.head"] = tensors["lm_head.weight"]
    ends |= {"enorm": norm, "hnorm": norm, "eh_proj": join}
    layer |= {f"{name}.weight": tensor for name, tensor in ends.items()}
    return {f"model.layers.{layers}.{name}": tensor for name, tensor in layer.items()}


def saved(model: reference.Model) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        return safetensors.torch.load_file(Path(scratch) / "model.safetensors")


def lay_out(config: Config, model: reference.Model, draft: bool) -> Tensors:
    """Return what save_pretrained writes, changed where the release differs."""
    family, tensors = config["model_type"], saved(model)
    if draft:
        for name, like in draft_tensors(config, tensors).items():
            random = np.random.default_rng(zlib.crc32(name.encode()))
            copied = re.search(r"embed_tokens|shared_head\.head", name)
            tensors[name] = like if copied else coarse(family, name, like, random)
    if family == "qwen3_5_moe":  # fused, but for those of the draft layer
        tensors = {k: v for k, v in tensors.items() if not re.match(r"model.*\.experts\.", k)}
        tensors |= {k: v for k, v in model.state_dict().items() if ".experts." in k}
    if family == "step3p5":
        tensors = {k: v for k, v in tensors.items() if k.startswith(("model.", "lm_head."))}
    for pattern, name in RENAMED.get(family, {}).items():
        tensors = {re.sub(pattern, name, k): v for k, v in tensors.items()}
    wide = KEPT_IN_F32_BY_QWEN3_5 if family.startswith("qwen3_5") else KEPT_IN_F32
    return {
        name: tensor.to(torch.float32 if re.search(wide, name) else torch.bfloat16, copy=True)
        for name, tensor in tensors.items()
    }


def write(
    config: Config, folder: Path, random: np.random.Generator, *, packing: str, draft: bool
) -> None:
    """Write config.json and model.safetensors. Experts are packed as "mxfp4" or "int4", or not."""
    model = reference.build(config)
    randomize(config["model_type"], model, random)
    tensors, config = lay_out(config, model, draft), json.loads(json.dumps(config))
    if packing:
        {"mxfp4": quantize_mxfp4, "int4": quantize_int4}[packing](config, tensors)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
