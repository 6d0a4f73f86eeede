"""DeepSeek V4's files, which have names and number formats of their own."""

import itertools
import re

import mlx.core as mx
import numpy as np
import torch

from tiny_cases import Config

Tensors = dict[str, torch.Tensor]

KEPT_IN_F32 = r"hc_|attn_sink|\.ape|gate\.bias"
EXPERT = r"\.experts\.\d+\.w\d\.weight"
IN_FP8 = r"(attn\.(wq_a|wq_b|wkv|wo_a|wo_b)|indexer\.wq_b|shared_experts\.w\d|[eh]_proj)\.weight"


def fp4(weight: torch.Tensor) -> tuple[mx.array, mx.array]:
    codes, scales = mx.quantize(mx.array(weight.float().numpy()), mode="mxfp4")
    return codes, scales


def fp8(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return codes, and a power of two for each block of 128 by 128."""
    largest = torch.nn.functional.max_pool2d(weight.float().abs()[None], 128, ceil_mode=True)[0]
    scales = (largest / 448).log2().ceil().exp2()
    return (weight / spread(scales, weight)).to(torch.float8_e4m3fn), scales


def spread(scales: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return torch.kron(scales, torch.ones(128, 128))[: like.shape[0], : like.shape[1]]


def round_like_release(tensors: Tensors) -> None:
    """Give matrices values that their released formats hold, so that packing loses nothing."""
    for name, weight in tensors.items():
        if re.search(EXPERT, name):
            values = mx.dequantize(*fp4(weight), mode="mxfp4").astype(mx.float32)
            tensors[name] = torch.from_numpy(np.array(values))
        elif re.search(IN_FP8, name):
            codes, scales = fp8(weight)
            tensors[name] = codes.float() * spread(scales, weight)


def pack_experts(config: Config, tensors: Tensors) -> None:
    for name in [name for name in tensors if re.search(EXPERT, name)]:
        codes, scales = (torch.from_numpy(np.array(x)) for x in fp4(tensors[name]))
        tensors[name] = codes.view(torch.int8)
        tensors[name.replace(".weight", ".scale")] = scales.view(torch.float8_e8m0fnu)
    config["expert_dtype"] = "fp4"


def as_mlx(tensors: Tensors) -> Tensors:
    """Return the tensors as exo's fork of mlx-lm holds them. mlx-lm itself lacks the family."""
    names = {
        r"^embed": "embed_tokens",
        r"^(?!head)": "model.",
        r"^head": "lm_head",
        r"(hc_\w+)_": r"\1.",
        r"gate\.bias": "gate.e_score_correction_bias",
        r"\.w1": ".gate_proj",
        r"\.w2": ".down_proj",
        r"\.w3": ".up_proj",
    }
    for pattern, new in names.items():
        tensors = {re.sub(pattern, new, name): tensor for name, tensor in tensors.items()}
    for first, second, both in [("wq_a", "wkv", "wqkv_a"), ("wkv", "wgate", "wkv_gate")]:
        for name in [name for name in tensors if f".{first}." in name]:
            halves = [tensors.pop(name), tensors.pop(name.replace(first, second))]
            tensors[name.replace(first, both)] = torch.cat(halves)
    for name in [name for name in tensors if ".experts.0." in name]:
        each = (name.replace(".experts.0.", f".experts.{i}.") for i in itertools.count())
        stack = [tensors.pop(one) for one in itertools.takewhile(tensors.__contains__, each)]
        tensors[name.replace(".experts.0.", ".switch_mlp.")] = torch.stack(stack)
    return tensors


def pack(config: Config, tensors: Tensors) -> None:
    pack_experts(config, tensors)
    for name in [name for name in tensors if re.search(IN_FP8, name)]:
        tensors[name], scales = fp8(tensors[name])
        tensors[name.replace(".weight", ".scale")] = scales.to(torch.float8_e8m0fnu)
    config["quantization_config"] = {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "quant_method": "fp8",
        "scale_fmt": "ue8m0",
        "weight_block_size": [128, 128],
    }
