"""The reference for a model file: transformers in f32, on the weights that the file holds."""

import copy
import functools
import json
import re
import sys
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import mlx.core as mx
import numpy as np
import safetensors.torch
import torch
import transformers
from compressed_tensors.compressors import unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Model: TypeAlias = Any
Tensors = dict[str, torch.Tensor]

INT4 = QuantizationArgs(num_bits=4, strategy="group", group_size=32)
# GGUF tensors that hold the rows of two matrices.
MERGED = {"attn_qkv_gate": ["attn_qkv", "attn_gate"], "ssm_beta_alpha": ["ssm_beta", "ssm_alpha"]}

transformers.logging.disable_progress_bar()


def auto_class(config: Any) -> Any:
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def configuration(config: dict[str, Any]) -> Any:
    """Return what transformers needs to be told in order to run a released config."""
    config = copy.deepcopy(config)
    for part in (config, config.get("text_config", {})):
        part.pop("quantization_config", None)
    match config["model_type"]:
        case "kimi_k2":
            config["model_type"] = "deepseek_v3"
        case "kimi_k25":
            vision = config["vision_config"]
            config["vision_config"] = {re.sub("^(vt|init)_", "", k): v for k, v in vision.items()}
            config["projection_hidden_size"] = vision["mm_hidden_size"]
        case "minimax_m2":
            config["partial_rotary_factor"] = config["rotary_dim"] / config["head_dim"]
        case "step3p5":  # only its successor has a head, and that comes with a vision tower
            vision = {"width": 8, "layers": 1, "heads": 1, "image_size": 8, "patch_size": 2}
            config = {"model_type": "step3p7", "text_config": config, "vision_config": vision}
    return transformers.AutoConfig.for_model(**config)


def build(config: dict[str, Any]) -> Model:
    settings = configuration(config)
    return auto_class(settings).from_config(settings, dtype=torch.float32).requires_grad_(False)


def unpack_mxfp4(blocks: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Return GPT-OSS's experts as [experts, in, out]."""
    experts: torch.Tensor = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return experts


def unpacked(folder: Path) -> Tensors:
    """Return the tensors of a Hugging Face folder, with packed experts as floats."""
    tensors: Tensors = {}
    for file in folder.glob("model*.safetensors"):
        tensors |= safetensors.torch.load_file(file)
    for name in list(tensors):
        stem, _, end = name.rpartition("_")
        if end == "blocks":
            tensors[stem] = unpack_mxfp4(tensors.pop(name), tensors.pop(f"{stem}_scales"))
        elif end == "packed":
            size = torch.Size(tensors.pop(f"{stem}_shape").tolist())
            codes = unpack_from_int32(tensors.pop(name), 4, size)
            scales = tensors.pop(f"{stem}_scale").float()
            tensors[stem] = dequantize(codes, scales, args=INT4)
    return tensors


def load(folder: Path) -> Model:
    """Load a Hugging Face folder. It must use all its tensors but those of a draft layer."""
    config = json.loads((folder / "config.json").read_text())
    draft = f"model.layers.{configuration(config).get_text_config().num_hidden_layers}."
    tensors = {k: v for k, v in unpacked(folder).items() if not k.startswith(("mtp.", draft))}
    return filled(config, tensors)


def filled(config: dict[str, Any], tensors: Tensors) -> Model:
    settings = configuration(config)
    model, report = (
        auto_class(settings)
        ._model_mapping[type(settings)]
        .from_pretrained(
            None,
            config=settings,
            state_dict=tensors,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
    )
    if config["model_type"] == "step3p5":
        tower = ("model.vision_model.", "model.multi_modal_projector.")
        report["missing_keys"] = [k for k in report["missing_keys"] if not k.startswith(tower)]
    if any(report.values()):
        raise ValueError(f"the tensors do not fit the config: {report}")
    # Of equal scores, such as an indexer's zeros, it otherwise takes any. This takes the first.
    code = vars(sys.modules[type(model).__module__])
    if select := code.get("select_topk_indices"):
        code["select_topk_indices"] = functools.partial(select, deterministic=True)
    return model.eval().requires_grad_(False)


def join_experts(model: Model, tensors: Tensors) -> None:
    """Rename and join stacked experts and the halves of kv_b_proj as transformers holds them."""
    interleaved = model.config.model_type == "gpt_oss"
    for name in list(tensors):
        if name.endswith(".experts.gate_proj.weight"):
            stem = name.removesuffix("gate_proj.weight")
            gate, up, down = (tensors.pop(f"{stem}{k}_proj.weight") for k in ("gate", "up", "down"))
            both = torch.stack([gate, up], 2 if interleaved else 1).flatten(1, 2)
            tensors[f"{stem}gate_up_proj"] = both.mT if interleaved else both
            tensors[f"{stem}down_proj"] = down.mT if interleaved else down
        elif name.endswith(".embed_q.weight"):
            stem = name.removesuffix("embed_q.weight")
            halves = [tensors.pop(name).mT, tensors.pop(f"{stem}unembed_out.weight")]
            tensors[f"{stem}kv_b_proj.weight"] = torch.cat(halves, 1).flatten(0, 1)


def replace(model: Model, tensors: Tensors) -> Model:
    """Put a file's quantized tensors in the place of the model's own."""
    join_experts(model, tensors)
    for name, values in tensors.items():
        parameter = model.get_parameter(name)
        # Rounding moves a matrix a little, and a row or head out of place moves it far.
        if (values - parameter).norm() > 0.3 * parameter.norm():
            raise ValueError(f"{name} is not a rounded copy of the original")
        parameter.copy_(values)
    return model


def hugging_face_order(family: str, config: Any, name: str, values: torch.Tensor) -> torch.Tensor:
    """Undo the reordering of a matrix by llama.cpp's converter."""
    if family in ("llama", "mistral3") and re.search(r"\.[qk]_proj\.", name):
        # It interleaves the two halves of each head.
        pairs = torch.unflatten(values, 0, (-1, config.head_dim // 2, 2))
        return pairs.transpose(1, 2).flatten(0, 2)
    if family != "qwen35" or ".linear_attn." not in name:
        return values
    # It sorts V heads by their place within a K head, and then by K head.
    heads = config.linear_num_key_heads
    keys = 2 * heads * config.linear_key_head_dim if "in_proj_qkv" in name else 0
    rows = values.T if "out_proj" in name else values
    grouped = torch.unflatten(rows[keys:], 0, (config.linear_num_value_heads // heads, heads, -1))
    rows = torch.cat([rows[:keys], grouped.transpose(0, 1).flatten(0, 2)])
    return rows.T if "out_proj" in name else rows


def load_gguf(origin: Path, file: Path) -> Model:
    """Load the model in origin with the matrices of its GGUF file, as gguf-py dequantizes them."""
    model = load(origin)
    config = model.config.get_text_config()
    reader = gguf.GGUFReader(file)
    family = reader.fields["general.architecture"].contents()
    architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[family]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    originals = [name for name, _ in model.named_parameters() if name.endswith(".weight")]
    for name, _ in model.named_modules():
        if name.endswith(".experts"):
            originals += [f"{name}.{k}_proj.weight" for k in ("gate", "up", "down")]
    sources = {
        names.get_name(name.replace("language_model.", ""), try_suffixes=(".weight",)): name
        for name in originals
    }
    tensors = {}
    for tensor in reader.tensors:
        draft = tensor.name.startswith(f"blk.{config.num_hidden_layers}.")
        if tensor.tensor_type == gguf.GGMLQuantizationType.F32 or draft:
            continue
        kind = tensor.name.split(".")[-2]
        parts = [sources[tensor.name.replace(kind, part)] for part in MERGED.get(kind, [kind])]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        cuts = [len(model.get_parameter(name)) for name in parts[:-1]]
        for name, rows in zip(parts, values.tensor_split(cuts), strict=True):
            tensors[name] = hugging_face_order(family, config, name, rows)
    return replace(model, tensors)


def load_mlx(origin: Path, folder: Path) -> Model:
    """Load the model in origin with the matrices of its MLX folder, as mlx dequantizes them."""
    default = json.loads((folder / "config.json").read_text())["quantization"]
    stored = mx.load(str(folder / "model.safetensors"))
    tensors = {}
    for module in [name.removesuffix(".scales") for name in stored if name.endswith(".scales")]:
        setting = default.get(module, default)
        parts = [stored[f"{module}.scales"]]
        if f"{module}.biases" in stored:  # mlx computes in the scales' type, so widen those first
            parts = [stored[f"{module}.{k}"].astype(mx.float32) for k in ("scales", "biases")]
        sizes = {key: setting[key] for key in ("group_size", "bits", "mode") if key in setting}
        values = mx.dequantize(stored[f"{module}.weight"], *parts, **sizes).astype(mx.float32)
        name = module.replace("language_model.model", "model.language_model")
        name = name.replace("language_model.lm_head", "lm_head").replace("switch_mlp", "experts")
        name = name.replace("backbone", "model")
        tensors[f"{name}.weight"] = torch.from_numpy(np.array(values))
    return replace(load(origin), tensors)


def logits(model: Model, tokens: torch.Tensor) -> torch.Tensor:
    """Return the logits after each token, as [tokens, vocabulary]."""
    result: torch.Tensor = model(input_ids=tokens.long()[None], use_cache=False).logits[0]
    return result.contiguous()
