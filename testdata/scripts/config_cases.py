"""Write testdata/configs.json: what transformers makes of real and of sparse configs."""

import importlib
import json
import re
from pathlib import Path

import torch
import transformers

import reference
from tiny_cases import Config, shape

SHAPE = shape(2048, 30, 32, 8, 64) | {"vocab_size": 300}
LONG = {"max_position_embeddings": 131072}
LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}


def scaled(scaling: Config, **changes: object) -> Config:
    return LONG | {"rope_theta": 5e5, "rope_scaling": scaling | changes}


CASES: dict[str, tuple[str, Config]] = {
    **{f"bare {n}": (n, {}) for n in ["llama", "mistral", "ministral3", "qwen2", "qwen3"]},
    "linear": ("llama", scaled({"type": "linear"}, factor=8.0)),
    "dynamic": ("llama", scaled({"type": "dynamic"}, factor=2.0)),
    "llama3": ("llama", scaled(LLAMA3, original_max_position_embeddings=8192)),
    "llama3 without its original context": ("llama", scaled(LLAMA3)),
    "yarn": ("qwen2", scaled(YARN)),
    "yarn without its original context": ("qwen2", scaled({"type": "yarn"}, factor=1.5)),
    "yarn without its factor": ("qwen3", scaled(YARN, factor=None)),
    "yarn with a lone mscale": ("qwen3", scaled(YARN, mscale=0.7)),
    "yarn with both mscales": ("qwen3", scaled(YARN, mscale=0.7, mscale_all_dim=1.3)),
    "a base outside rope_parameters": ("qwen3", {"rope_theta": 1e6, "rope_parameters": YARN}),
    "an empty rope_scaling": (
        "llama",
        {"rope_scaling": {}, "rope_parameters": {"rope_theta": 5e5}},
    ),
    "no window": ("mistral", {"sliding_window": None, "head_dim": None}),
    "the default window": ("qwen2", {"use_sliding_window": True}),
    "a window in late layers": (
        "qwen3",
        {"use_sliding_window": True, "sliding_window": 100, "max_window_layers": 3},
    ),
}


def released(**keys: object) -> Config:
    """Leave all other sizes to transformers' defaults, which are those of a release."""
    return {"num_hidden_layers": 5, "vocab_size": 300} | keys


def ramp(factor: int, original: int, **keys: object) -> Config:
    settings = {"type": "yarn", "beta_fast": 32, "beta_slow": 1, "factor": factor}
    return settings | {"original_max_position_embeddings": original} | keys


WIDE = {"intermediate_size": 12288, "hidden_size": 6144, "num_attention_heads": 64}
RELEASED: dict[str, Config] = {
    "deepseek_v32": released(**WIDE, rope_scaling=ramp(40, 4096, mscale=1.0, mscale_all_dim=1.0)),
    "glm_moe_dsa": released(
        **WIDE, rope_parameters={"rope_theta": 8e6}, index_topk_freq=4, index_skip_topk_offset=3
    ),
    "deepseek_v4": released(
        hidden_size=4096,
        num_attention_heads=64,
        compress_ratios=[0, 0, 4, 128, 4, 0],
        rope_scaling=ramp(16, 65536),
    ),
    "nemotron_h": released(
        **WIDE,
        hybrid_override_pattern="M-*EM",
        moe_intermediate_size=2688,
        moe_latent_size=1024,
        moe_shared_expert_intermediate_size=5376,
    ),
    "minimax_m3_vl_text": released(
        hidden_size=6144,
        intermediate_size=3072,
        num_attention_heads=64,
        partial_rotary_factor=0.5,
        moe_layer_freq=[0, 0, 0, 1, 1],
        sparse_attention_config={"sparse_attention_freq": [0, 0, 0, 1, 1]},
    ),
}


def size(family: str, keys: Config) -> Config:
    """Count the numbers in a model's matrices, and give its last table of frequencies."""
    config = keys | {"model_type": family}
    with torch.device("meta"):
        model = reference.build(config)
    tensors = model.state_dict().items()
    weights = sum(t.numel() for k, t in tensors if t.ndim > 1 and not re.search("conv1d|_bias", k))
    tables = []
    if rope := getattr(model.model, "rotary_emb", None):
        tables = [t for k, t in type(rope)(model.config).named_buffers() if "main" not in k]
    frequencies = [float(f"{x:.7g}") for x in tables[0].tolist()] if tables else None
    return {"config": config, "frequencies": frequencies, "weights": weights}


def reading(family: str, keys: Config) -> Config:
    text = json.dumps(SHAPE | keys | {"model_type": family})
    config = transformers.AutoConfig.for_model(**json.loads(text))
    code = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    rope = getattr(code, f"{family.capitalize()}RotaryEmbedding")(config)
    kinds = getattr(config, "layer_types", ["sliding_attention"] * config.num_hidden_layers)
    window = getattr(config, "sliding_window", None) or 0
    return {
        "config": json.loads(text),
        "frequencies": [float(f"{x:.7g}") for x in rope.inv_freq.tolist()],
        "gain": rope.attention_scaling,
        "epsilon": config.rms_norm_eps,
        "windows": [window if kind == "sliding_attention" else 0 for kind in kinds],
    }


def main() -> None:
    cases = {name: reading(*case) for name, case in CASES.items()}
    cases |= {family: size(family, keys) for family, keys in RELEASED.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    path = Path(__file__).resolve().parents[1] / "configs.json"
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
