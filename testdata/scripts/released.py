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
import released_v4
from tiny_cases import Config

Tensors = dict[str, torch.Tensor]

KEPT_IN_F32 = {
    "": r"e_score_correction_bias|router_bias",
    "qwen3_5": r"language_model.*(A_log|linear_attn\.norm\.weight)",
    "deepseek_v4": released_v4.KEPT_IN_F32,
}
RENAMED = {
    "deepseek_v4": {
        r"^model\.": "",
        r"^embed_tokens": "embed",
        r"^hc_head\.hc_": "hc_head_",
        r"\.attn\.norm": ".attn.kv_norm",
    },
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
    if name.endswith("position_bias"):
        return noise
    if name.endswith("bias"):
        return 0.3 * noise
    if noise.ndim > 1:
        if family == "gpt_oss" and ".experts." in name:
            # These are [experts, in, out]. GGUF and MLX fix the limit at 7, so make values pass it.
            return noise * math.pow(noise.shape[1], -0.5) * (4 if "gate_up" in name else 1 / 8)
        if family == "minimax_m3_vl" and re.search(r"(gate_up|down)_proj", name):  # likewise
            noise = noise * (4 if "gate_up" in name else 1 / 16)
        return noise * math.pow(noise.shape[-1], -0.5)
    if family == "gemma4" and re.search(r"[qk]_norm", name):
        return 0.15 * noise + 0.5  # its scores have no other scale
    centred = family.startswith(("gemma3", "qwen3_next", "qwen3_5", "step3p5", "minimax_m3"))
    return 0.3 * noise + (0 if centred and "linear_attn" not in name else 1)


def coarse(family: str, name: str, like: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Draw values that bf16 and f16 both hold, even after adding 1 to a norm."""
    values = draw(family, name, torch.from_numpy(random.standard_normal(like.shape)))
    steps = 256 if like.ndim > 1 else 64
    return ((values * steps).round() / steps).bfloat16()


def randomize(family: str, model: reference.Model, random: np.random.Generator) -> None:
    for name, tensor in sorted(model.state_dict().items()):
        if name.endswith("tid2eid"):
            order = random.random((len(tensor), model.config.n_routed_experts)).argsort()
            tensor.copy_(torch.from_numpy(order[:, : tensor.shape[1]]))
            continue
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


def v4_draft(tensors: Tensors, layers: int) -> Tensors:
    norm, last = tensors["norm.weight"], under(f"layers.{layers - 1}.", tensors)
    draft = {k: v for k, v in last.items() if not re.search("compressor|indexer", k)}
    draft |= {k: v for k, v in tensors.items() if k.startswith("hc_head")}
    draft |= {f"{name}.weight": norm for name in ("enorm", "hnorm", "norm")}
    draft |= {f"{name}.weight": torch.outer(norm, norm) for name in ("e_proj", "h_proj")}
    return {f"mtp.0.{name}": tensor for name, tensor in draft.items()}


def nemotron_draft(tensors: Tensors, pattern: str) -> Tensors:
    norm = tensors["backbone.norm_f.weight"]
    first, second = (under(f"backbone.layers.{pattern.index(kind)}.", tensors) for kind in "*E")
    first |= {"enorm.weight": norm, "hnorm.weight": norm}
    first["eh_proj.weight"] = torch.outer(norm, norm.repeat(2))
    second["final_layernorm.weight"] = norm
    return {
        f"mtp.layers.{i}.{name}": tensor
        for i, layer in enumerate([first, second])
        for name, tensor in layer.items()
    }


def draft_tensors(config: Config, tensors: Tensors) -> Tensors:
    """Return the multi-token prediction layer. Only its copies of the model's ends have values."""
    family, inner = config["model_type"], config.get("text_config", config)
    root = "model.language_model." if "text_config" in config else "model."
    body, layers = under(root, tensors), inner["num_hidden_layers"]
    qwen = family.startswith(("qwen3_next", "qwen3_5"))
    if (not qwen and not inner.get("num_nextn_predict_layers")) or family == "minimax_m3_vl":
        return {}  # MiniMax's configs name layers that were not released
    if family == "deepseek_v4":
        return v4_draft(tensors, layers)
    if family == "nemotron_h":
        return nemotron_draft(tensors, config["hybrid_override_pattern"])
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
    if "index_topk" in config:  # it has an indexer even if the last layer has none
        layer |= {k: v for k, v in under("layers.0.", body).items() if ".indexer." in k}
    ends |= {"enorm": norm, "hnorm": norm, "eh_proj": join}
    layer |= {f"{name}.weight": tensor for name, tensor in ends.items()}
    return {f"model.layers.{layers}.{name}": tensor for name, tensor in layer.items()}


def unused_keys_and_values(config: Config, tensors: Tensors) -> Tensors:
    """Return what Gemma 4's files have for layers that use the keys and values of another."""
    inner, root = config["text_config"], "model.language_model.layers"
    kinds, unused = inner["layer_types"], {}
    for i in range(len(kinds) - inner["num_kv_shared_layers"], len(kinds)):
        for part in ("k_proj", "v_proj", "k_norm"):
            like = tensors[f"{root}.{kinds.index(kinds[i])}.self_attn.{part}.weight"]
            unused[f"{root}.{i}.self_attn.{part}.weight"] = like
    return unused


def saved(model: reference.Model) -> Tensors:
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        return safetensors.torch.load_file(Path(scratch) / "model.safetensors")


def lay_out(config: Config, model: reference.Model, draft: bool) -> Tensors:
    """Return what save_pretrained writes, changed where the release differs."""
    family, tensors = config["model_type"], saved(model)
    for pattern, name in RENAMED.get(family, {}).items():
        tensors = {re.sub(pattern, name, k): v for k, v in tensors.items()}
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
    if family == "qwen3_vl_moe":  # its experts have a row for each input
        tensors |= {k: v.mT for k, v in model.state_dict().items() if ".experts." in k}
    if family == "gemma4":
        tensors |= unused_keys_and_values(config, tensors)
    if family == "deepseek_v4":
        released_v4.round_like_release(tensors)
    wide = KEPT_IN_F32.get(family.removesuffix("_moe"), KEPT_IN_F32[""])
    return {
        name: tensor.to(torch.float32 if re.search(wide, name) else torch.bfloat16, copy=True)
        if tensor.is_floating_point()
        else tensor
        for name, tensor in tensors.items()
    }


PACKINGS = {
    "mxfp4": quantize_mxfp4,
    "int4": quantize_int4,
    "v4": released_v4.pack,
    "v4 experts": released_v4.pack_experts,
}


def write(
    config: Config, folder: Path, random: np.random.Generator, *, packing: str, draft: bool
) -> None:
    """Write config.json and model.safetensors. The packing is one of PACKINGS, or empty."""
    model = reference.build(config)
    randomize(config["model_type"], model, random)
    tensors, config = lay_out(config, model, draft), json.loads(json.dumps(config))
    if packing:
        PACKINGS[packing](config, tensors)
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
