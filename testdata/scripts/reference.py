"""The reference for a model file: transformers in f32, on the weights that the file holds."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import mlx.core as mx
import numpy as np
import torch
import transformers

Model: TypeAlias = Any

transformers.logging.disable_progress_bar()


def auto_class(config: Any) -> Any:
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load(folder: Path) -> Model:
    """Load a Hugging Face folder, all of whose tensors must be used."""
    model, report = auto_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise ValueError(f"{folder} does not fit its config: {report}")
    return model.eval().requires_grad_(False)


def load_gguf(origin: Path, file: Path) -> Model:
    """Load the model in origin with the weights of its GGUF file, as gguf-py dequantizes them."""
    model = load(origin)
    reader = gguf.GGUFReader(file)
    family = reader.fields["general.architecture"].contents()
    architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[family]
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    for name, parameter in model.named_parameters():
        tensor = tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if family in ("llama", "mistral3") and (".q_proj." in name or ".k_proj." in name):
            # The converter interleaves the two halves of each head.
            values = torch.unflatten(values, 0, (-1, model.config.head_dim // 2, 2)).transpose(1, 2)
        parameter.copy_(values.reshape(parameter.shape))
    return model


def load_mlx(origin: Path, folder: Path) -> Model:
    """Load the model in origin with the weights of its MLX folder, as mlx dequantizes them."""
    model = load(origin)
    default = json.loads((folder / "config.json").read_text())["quantization"]
    tensors = mx.load(str(folder / "model.safetensors"))
    for name, parameter in model.named_parameters():
        values = tensors[name]
        if values.dtype == mx.uint32:
            module = name.removesuffix(".weight")
            setting = default.get(module, default)
            # mlx rounds the result to the scales' type, so widen those first.
            scales, biases = (
                tensors[f"{module}.{k}"].astype(mx.float32) for k in ("scales", "biases")
            )
            values = mx.dequantize(values, scales, biases, setting["group_size"], setting["bits"])
        parameter.copy_(torch.from_numpy(np.array(values.astype(mx.float32))))
    return model


def logits(model: Model, tokens: torch.Tensor) -> torch.Tensor:
    """Return the logits after each token, as [tokens, vocabulary]."""
    result: torch.Tensor = model(input_ids=tokens.long()[None], use_cache=False).logits[0]
    return result.contiguous()
