"""Write a few layers of large expert models, with random blocks, as DIR/experts/NAME.gguf.

Layers have the released sizes. The vocabulary shrinks with the number of layers, so that the head
keeps its share of the work.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray

import llama_cpp
import shapes

Kind: TypeAlias = gguf.GGMLQuantizationType
POOL = 1 << 19  # a tensor repeats this many random blocks, each time from another start
CODE_RMS = {Kind.Q4_0: 4.64, Kind.Q8_0: 73.9, Kind.MXFP4: 2.93}

# Layers add little to the embedding, so that each token has a route of its own.
OUTPUT_GAIN = 0.25


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    kind: Kind = Kind.F32
    deviation: float = 0.0
    mean: float = 0.0


Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Model:
    architecture: str
    kind: Kind  # of the embedding and the head
    hidden: int
    vocabulary_per_layer: int
    settings: dict[str, int | float | bool | str | list[int]]
    layers: list[Tensors]


def matrix(*shape: int, kind: Kind = Kind.Q4_0, gain: float = 1.0) -> Tensor:
    return Tensor(shape, kind, gain * shape[-1] ** -0.5)


def ones(size: int) -> Tensor:
    return Tensor((size,), mean=1.0)


def attention(hidden: int, queries: int, keys: int, kind: Kind = Kind.Q4_0) -> Tensors:
    return {
        "attn_q.weight": matrix(queries, hidden, kind=kind),
        "attn_k.weight": matrix(keys, hidden, kind=kind),
        "attn_v.weight": matrix(keys, hidden, kind=kind),
        "attn_output.weight": matrix(hidden, queries, kind=kind, gain=OUTPUT_GAIN),
    }


def norms(**sizes: int) -> Tensors:
    return {f"{name}_norm.weight": ones(size) for name, size in sizes.items()}


def mlp(name: str, *count: int, hidden: int, width: int, kind: Kind = Kind.Q4_0) -> Tensors:
    return {
        f"ffn_gate_{name}.weight": matrix(*count, width, hidden, kind=kind),
        f"ffn_up_{name}.weight": matrix(*count, width, hidden, kind=kind),
        f"ffn_down_{name}.weight": matrix(*count, hidden, width, kind=kind, gain=OUTPUT_GAIN),
    }


def experts(count: int, hidden: int, width: int, kind: Kind = Kind.Q4_0) -> Tensors:
    router = {"ffn_gate_inp.weight": matrix(count, hidden, kind=Kind.F32)}
    return router | mlp("exps", count, hidden=hidden, width=width, kind=kind)


def qwen3_30b() -> Model:
    layer = attention(2048, 4096, 512) | experts(128, 2048, 768)
    layer |= norms(attn=2048, attn_q=128, attn_k=128, ffn=2048)
    return Model(
        "qwen3moe",
        Kind.Q4_0,
        hidden=2048,
        vocabulary_per_layer=151_936 // 48,
        settings={
            "context_length": 40_960,
            "feed_forward_length": 6144,
            "attention.head_count": 32,
            "attention.head_count_kv": 4,
            "attention.key_length": 128,
            "attention.value_length": 128,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e6,
            "expert_count": 128,
            "expert_used_count": 8,
            "expert_feed_forward_length": 768,
        },
        layers=[layer] * 4,
    )


def gpt_oss_20b() -> Model:
    layer = attention(2880, 4096, 512, Kind.Q8_0) | experts(32, 2880, 2880, Kind.MXFP4)
    layer |= {
        name.replace(".weight", ".bias"): Tensor(weight.shape[:-1], deviation=0.02)
        for name, weight in layer.items()
    }
    layer |= norms(attn=2880, post_attention=2880) | {"attn_sinks.weight": ones(64)}
    return Model(
        "gpt-oss",
        Kind.Q8_0,
        hidden=2880,
        vocabulary_per_layer=201_088 // 24,
        settings={
            "context_length": 131_072,
            "feed_forward_length": 2880,
            "attention.head_count": 64,
            "attention.head_count_kv": 8,
            "attention.key_length": 64,
            "attention.value_length": 64,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.sliding_window": 128,
            "rope.freq_base": 150_000.0,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
            "expert_count": 32,
            "expert_used_count": 4,
            "expert_feed_forward_length": 2880,
        },
        layers=[layer] * 4,
    )


def qwen3_5_35b() -> Model:
    common = experts(256, 2048, 512) | mlp("shexp", hidden=2048, width=512)
    common |= {"ffn_gate_inp_shexp.weight": matrix(2048, kind=Kind.F32)}
    common |= norms(attn=2048, post_attention=2048)
    full = attention(2048, 4096, 512) | norms(attn_q=256, attn_k=256)
    full |= {"attn_q.weight": matrix(2 * 4096, 2048)}  # each head's query, and then its gate
    delta_net = norms(ssm=128) | {
        "attn_qkv.weight": matrix(8192, 2048),
        "attn_gate.weight": matrix(4096, 2048),
        "ssm_alpha.weight": matrix(32, 2048),
        "ssm_beta.weight": matrix(32, 2048),
        "ssm_conv1d.weight": matrix(8192, 4, kind=Kind.F32),
        "ssm_a": Tensor((32,), mean=-0.1),
        "ssm_dt.bias": Tensor((32,), deviation=0.5),
        "ssm_out.weight": matrix(2048, 4096, gain=OUTPUT_GAIN),
    }
    return Model(
        "qwen35moe",
        Kind.Q4_0,
        hidden=2048,
        vocabulary_per_layer=248_320 // 40,
        settings={
            "context_length": 262_144,
            "attention.head_count": 16,
            "attention.head_count_kv": 2,
            "attention.key_length": 256,
            "attention.value_length": 256,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e7,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "expert_count": 256,
            "expert_used_count": 8,
            "expert_feed_forward_length": 512,
            "expert_shared_feed_forward_length": 512,
            "full_attention_interval": 4,
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": 32,
            "ssm.inner_size": 4096,
        },
        layers=[delta_net | common] * 3 + [full | common],
    )


def kimi_k2() -> Model:
    layer = experts(384, 7168, 2048) | mlp("shexp", hidden=7168, width=2048)
    layer |= norms(attn=7168, attn_q_a=1536, attn_kv_a=512, ffn=7168)
    layer |= {
        "attn_q_a.weight": matrix(1536, 7168),
        "attn_q_b.weight": matrix(64 * 192, 1536),
        "attn_kv_a_mqa.weight": matrix(512 + 64, 7168),
        "attn_k_b.weight": matrix(64, 512, 128, gain=0.5),  # transposed: its inputs are the 512
        "attn_v_b.weight": matrix(64, 128, 512),
        "attn_output.weight": matrix(7168, 64 * 128, gain=OUTPUT_GAIN),
        "exp_probs_b.bias": Tensor((384,), deviation=0.002),
    }
    return Model(
        "deepseek2",
        Kind.Q4_0,
        hidden=7168,
        vocabulary_per_layer=163_840 // 61,
        settings={
            "context_length": 131_072,
            "feed_forward_length": 18_432,
            "leading_dense_block_count": 0,
            "attention.head_count": 64,
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": 1536,
            "attention.kv_lora_rank": 512,
            "attention.key_length": 576,
            "attention.value_length": 512,
            "attention.key_length_mla": 192,
            "attention.value_length_mla": 128,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 50_000.0,
            "rope.dimension_count": 64,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 32.0,
            "rope.scaling.original_context_length": 4096,
            "rope.scaling.yarn_log_multiplier": 0.1,
            "expert_count": 384,
            "expert_used_count": 8,
            "expert_group_count": 1,
            "expert_group_used_count": 1,
            "expert_shared_count": 1,
            "expert_feed_forward_length": 2048,
            "expert_gating_func": gguf.ExpertGatingFuncType.SIGMOID.value,
            "expert_weights_scale": 2.827,
            "expert_weights_norm": True,
        },
        layers=[layer] * 2,  # in the last, a prompt's rows skip the experts
    )


MODELS = {
    "qwen3-30b-a3b-q4_0": qwen3_30b,
    "gpt-oss-20b-mxfp4": gpt_oss_20b,
    "qwen3.5-35b-a3b-q4_0": qwen3_5_35b,
    "kimi-k2-q4_0": kimi_k2,
}


def contents(tensor: Tensor, rng: np.random.Generator) -> Iterator[NDArray[np.generic]]:
    """Yield a tensor's bytes in pieces."""
    if tensor.kind == Kind.F32:
        yield rng.normal(tensor.mean, tensor.deviation, tensor.shape).astype("<f4")
        return
    weights, size = gguf.GGML_QUANT_SIZES[tensor.kind]
    count = math.prod(tensor.shape) // weights
    pool = rng.integers(0, 256, (2 * min(count, POOL), size), dtype=np.uint8)
    scale = tensor.deviation / CODE_RMS[tensor.kind]
    if tensor.kind == Kind.MXFP4:
        pool[:, 0] = 127 + round(math.log2(scale))
    else:  # the codes' mean is -0.5, which scales of both signs cancel
        pool[:, :2] = rng.choice([-scale, scale], (len(pool), 1)).astype("<f2").view(np.uint8)
    for done in range(0, count, POOL):
        start = rng.integers(len(pool) // 2)
        yield pool[start : start + min(POOL, count - done)]


def write(name: str, model: Model, file: Path) -> None:
    vocabulary = round(model.vocabulary_per_layer * len(model.layers) / 256) * 256
    tensors = {
        "token_embd.weight": Tensor((vocabulary, model.hidden), model.kind, deviation=1.0),
        **{f"blk.{i}.{k}": v for i, layer in enumerate(model.layers) for k, v in layer.items()},
        "output_norm.weight": ones(model.hidden),
        "output.weight": matrix(vocabulary, model.hidden, kind=model.kind),
    }
    writer = gguf.GGUFWriter(file, model.architecture)
    writer.add_name(f"{name} shape, random weights")
    writer.add_block_count(len(model.layers))
    writer.add_embedding_length(model.hidden)
    for key, value in model.settings.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        kind = kind or gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{model.architecture}.{key}", value, kind)
    shapes.add_tokenizer(writer, vocabulary - shapes.SPECIAL_TOKENS)
    for key, tensor in tensors.items():
        weights, size = gguf.GGML_QUANT_SIZES[tensor.kind]
        length = math.prod(tensor.shape) // weights * size
        writer.add_tensor_info(key, tensor.shape, np.dtype("f4"), length, tensor.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    # The writer takes only whole tensors, and one of Kimi's has 3 GB.
    rng = np.random.default_rng(0)
    with file.open("ab") as stream:
        for tensor in tensors.values():
            writer.write_padding(stream, stream.tell())
            stream.writelines(piece.data for piece in contents(tensor, rng))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(MODELS)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no shape is named {min(unknown)}; choose from {', '.join(MODELS)}")
    for name in args.names or MODELS:
        file = args.dir / "experts" / f"{name}.gguf"
        if not file.exists():
            print(f"making {file}", file=sys.stderr)
            with llama_cpp.staged(file) as partial:
                write(name, MODELS[name](), partial)


if __name__ == "__main__":
    main()
