"""The tiny expert, windowed, hybrid and latent models. Configs have the keys of the releases."""

from dataclasses import replace

from tiny_cases import BF16, THETA, UNTIED, Case, Config, family, old_rope, shape

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"


def text(architecture: str, model_type: str) -> Config:
    named = {"model_type": model_type, "max_position_embeddings": 2048}
    return family(architecture) | BF16 | UNTIED | named


def without(config: Config, *keys: str) -> Config:
    return {key: value for key, value in config.items() if key not in keys}


def wrap(architecture: str, model_type: str, inner: Config, vision: Config) -> Config:
    return {
        "architectures": [f"{architecture}ForConditionalGeneration"],
        "model_type": model_type,
        "dtype": "bfloat16",
        "text_config": without(inner, "architectures", "torch_dtype"),
        "vision_config": vision,
    } | {key: inner[key] for key in ["tie_word_embeddings"] if key in inner}


def yarn(**settings: object) -> Config:
    ramp = {"beta_fast": 32.0, "beta_slow": 1.0}
    return {"factor": 8.0, "original_max_position_embeddings": 256} | ramp | settings


TIED = {"tie_word_embeddings": True}

# Qwen


def qwen_vision(architecture: str, model_type: str, inner: Config, deepstack: list[int]) -> Config:
    vision = {
        "model_type": model_type,
        "depth": 1,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_heads": 1,
        "in_channels": 3,
        "num_position_embeddings": 4,
        "out_hidden_size": inner["hidden_size"],
        "patch_size": 2,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
        "deepstack_visual_indexes": deepstack,
    }
    inner = inner | {"model_type": f"{model_type}_text"}
    return wrap(architecture, model_type, inner, vision) | {"image_token_id": 0}


QWEN3_VL = qwen_vision(
    "Qwen3VL",
    "qwen3_vl",
    text("", "")
    | shape(32, 2, 6, 2, 96, head=16)
    | TIED
    | old_rope(rope_type="default", mrope_interleaved=True, mrope_section=[3, 3, 2])
    | {"attention_bias": False},
    deepstack=[0],
)

QWEN_EXPERTS = {
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
    "num_experts": 4,
    "num_experts_per_tok": 2,
}
NO_WINDOW = {"sliding_window": None, "use_sliding_window": False, "max_window_layers": 2}
QWEN3_MOE = (
    text("Qwen3Moe", "qwen3_moe")
    | shape(32, 2, 6, 2, 64, head=16)
    | old_rope()
    | NO_WINDOW
    | QWEN_EXPERTS
    | {"attention_bias": False, "moe_intermediate_size": 96}
)

QWEN3_VL_MOE = qwen_vision(
    "Qwen3VLMoe",
    "qwen3_vl_moe",
    QWEN3_VL["text_config"] | UNTIED | QWEN_EXPERTS | {"moe_intermediate_size": 64},
    deepstack=[0],
)

DELTA_NET = {
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
}
SHARED = {"shared_expert_intermediate_size": 32}
QWEN3_NEXT = (
    text("Qwen3Next", "qwen3_next")
    | shape(32, 4, 6, 2, 64, head=16)
    | old_rope()
    | DELTA_NET
    | QWEN_EXPERTS
    | SHARED
    | {"partial_rotary_factor": 0.5, "use_sliding_window": False}
)


def qwen3_5(architecture: str, model_type: str, sizes: Config) -> Config:
    rope = {
        "rope_type": "default",
        "rope_theta": THETA,
        "partial_rotary_factor": 8 / sizes["head_dim"],
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    }
    inner = {
        "attention_bias": False,
        "attn_output_gate": True,
        "layer_types": [LINEAR, FULL] * 2,
        "mamba_ssm_dtype": "float32",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "rope_parameters": rope,
    }
    return qwen_vision(architecture, model_type, text("", "") | DELTA_NET | inner | sizes, [])


def qwen3_5_moe(hidden: int) -> Config:
    sizes = shape(hidden, 4, 6, 2, 0, head=16) | QWEN_EXPERTS | SHARED
    unused = ["intermediate_size", "decoder_sparse_step", "norm_topk_prob"]
    return qwen3_5("Qwen3_5Moe", "qwen3_5_moe", without(sizes, *unused))


QWEN3_5 = qwen3_5("Qwen3_5", "qwen3_5", shape(32, 4, 3, 1, 32, head=32) | TIED)

# Sigmoid routers

ROUTED = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 2,
    "num_nextn_predict_layers": 1,
    "routed_scaling_factor": 2.5,
}
GLM4_MOE = (
    text("Glm4Moe", "glm4_moe")
    | shape(32, 3, 6, 2, 64, head=16)
    | old_rope()
    | ROUTED
    | {"attention_bias": True, "partial_rotary_factor": 0.5, "use_qk_norm": True}
)

MINIMAX_M2 = (
    text("MiniMaxM2", "minimax_m2")
    | shape(32, 2, 6, 2, 32, head=16)
    | {
        "attn_type_list": [1, 1],
        "mtp_transformer_layers": 1,
        "num_experts_per_tok": 3,
        "num_local_experts": 7,
        "num_mtp_modules": 3,
        "qk_norm_type": "per_layer",
        "rope_theta": THETA,
        "rotary_dim": 8,
        "scoring_func": "sigmoid",
        "shared_intermediate_size": 0,
        "use_mtp": True,
        "use_qk_norm": True,
        "use_routing_bias": True,
    }
)

# The lists go on into the MTP layer.
STEP_LAYERS = [FULL, SLIDING, SLIDING, FULL, SLIDING]
STEP3P5 = without(
    text("Step3p5", "step3p5") | shape(32, 4, 4, 0, 64, head=16), "num_key_value_heads"
) | {
    "att_impl_type": "GQA",
    "attention_other_setting": {
        "attention_type": SLIDING,
        "num_attention_heads": 6,
        "num_attention_groups": 2,
        "head_dim": 16,
    },
    "layer_types": STEP_LAYERS,
    "moe_every_n_layer": 1,
    "moe_intermediate_size": 32,
    "moe_layer_offset": 0,
    "moe_layers_enum": "1,2,3",
    "moe_num_experts": 4,
    "moe_router_activation": "sigmoid",
    "moe_router_scaling_factor": 3.0,
    "moe_top_k": 2,
    "need_fp32_gate": True,
    "norm_expert_weight": True,
    "num_attention_groups": 2,
    "num_nextn_predict_layers": 1,
    "partial_rotary_factors": [0.5 if kind == FULL else 1.0 for kind in STEP_LAYERS],
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 2.0,
        "original_max_position_embeddings": 64,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
    "rope_theta": [THETA if kind == FULL else 100.0 for kind in STEP_LAYERS],
    "share_expert_dim": 32,
    "sink": False,
    "sliding_window": 13,
    "swiglu_limits": [0.0, 0.0, 0.5, 1.0, 0.0],
    "swiglu_limits_shared": [0.0, 0.0, 0.0, 0.75, 0.0],
    "use_head_wise_attn_gate": True,
    "use_moe": True,
    "use_moe_router_bias": True,
    "use_qk_norm": True,
    "use_rope_layers": [],
    "yarn_only_types": [FULL],
    "zero_centered": True,
}

# Latent attention. transformers gives its inner norms an epsilon of 1e-6 whatever the config says,
# and other engines the config's, so these keep the released values, at which the two agree.

LATENT = (
    shape(32, 3, 3, 3, 32)
    | ROUTED
    | {
        "attention_bias": False,
        "kv_lora_rank": 32,
        "q_lora_rank": 32,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 16,
        "v_head_dim": 32,
        "rms_norm_eps": 1e-6,
        "topk_method": "noaux_tc",
    }
)
DEEPSEEK = (
    text("DeepseekV3", "deepseek_v3") | LATENT | {"moe_layer_freq": 1, "scoring_func": "sigmoid"}
)
NO_MTP = {"num_nextn_predict_layers": 0}
TWO_EXPERT_LAYERS = {"num_hidden_layers": 2, "first_k_dense_replace": 0}


def latent_yarn(mscale: float, mscale_all_dim: float, **settings: object) -> Config:
    return old_rope(**yarn(type="yarn", mscale=mscale, mscale_all_dim=mscale_all_dim, **settings))


GROUPS = {"n_routed_experts": 9, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
# GGUF keeps only mscale_all_dim, so the two are equal here, as in every release.
DEEPSEEK_V3 = DEEPSEEK | GROUPS | latent_yarn(0.707, 0.707)
DEEPSEEK_V3_NO_Q_RANK = (
    DEEPSEEK
    | NO_MTP
    | TWO_EXPERT_LAYERS
    | latent_yarn(1.0, 0.5)
    | {"q_lora_rank": None, "n_shared_experts": 2, "norm_topk_prob": False}
)
KIMI = DEEPSEEK | NO_MTP | shape(32, 2, 4, 4, 32)
KIMI |= {"model_type": "kimi_k2", "routed_scaling_factor": 2.827}
KIMI_K2 = KIMI | latent_yarn(1.0, 1.0, beta_fast=1.0) | {"kv_lora_rank": 64, "q_lora_rank": 96}


def kimi_k25(sizes: Config) -> Config:
    inner = KIMI | latent_yarn(1.0, 1.0) | {"rms_norm_eps": 1e-5} | sizes
    vision = {
        "init_pos_emb_height": 2,
        "init_pos_emb_time": 4,
        "init_pos_emb_width": 2,
        "merge_kernel_size": [2, 2],
        "mm_hidden_size": 8,
        "mm_projector_type": "patchmerger",
        "patch_size": 2,
        "text_hidden_size": inner["hidden_size"],
        "vt_hidden_size": 8,
        "vt_intermediate_size": 8,
        "vt_num_attention_heads": 1,
        "vt_num_hidden_layers": 1,
    }
    config = wrap("KimiK25", "kimi_k25", inner, vision)
    config["text_config"]["architectures"] = inner["architectures"]
    return config | {"media_placeholder_token_id": 0}


GLM4_MOE_LITE = (
    text("Glm4MoeLite", "glm4_moe_lite")
    | LATENT
    | old_rope()
    | {"num_hidden_layers": 2, "v_head_dim": 64}
    | {"partial_rotary_factor": 1.0, "rms_norm_eps": 1e-5, "routed_scaling_factor": 1.8}
)

# Windows


def gpt_oss(sizes: Config) -> Config:
    return (
        text("GptOss", "gpt_oss")
        | sizes
        | old_rope(**yarn(rope_type="yarn", truncate=False))
        | {
            "attention_bias": True,
            "experts_per_token": 2,
            "initial_context_length": 256,
            "layer_types": [SLIDING, FULL] * (sizes["num_hidden_layers"] // 2),
            "num_experts_per_tok": 2,
            "num_local_experts": 4,
            "sliding_window": 11,
            "swiglu_limit": 7.0,
        }
    )


def gemma(architecture: str, model_type: str, sizes: Config) -> Config:
    """Gemma's configs leave tying to the default."""
    return without(text(architecture, model_type), "hidden_act", "tie_word_embeddings") | sizes


GELU = {"hidden_activation": "gelu_pytorch_tanh"}
# GGUF keeps neither the pattern nor the scalar, so these have the values that it implies.
GEMMA3_IN_GGUF = gemma("Gemma3", "gemma3_text", shape(32, 7, 4, 1, 32, head=16)) | {
    "query_pre_attn_scalar": 16,
    "sliding_window": 19,
}
GEMMA3_TEXT = (
    GEMMA3_IN_GGUF
    | GELU
    | old_rope()
    | {
        "attention_bias": False,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
        "rope_local_base_freq": 10000,
        "sliding_window_pattern": 6,
    }
)
GEMMA3_ODD = GEMMA3_IN_GGUF | shape(32, 4, 4, 2, 96, head=16)
GEMMA3_ODD |= {"query_pre_attn_scalar": 24, "sliding_window_pattern": 2}
RNJ1 = (
    GEMMA3_TEXT
    | shape(32, 2, 4, 2, 96, head=16)
    | old_rope(**yarn(rope_type="yarn", beta_fast=8.0, attn_factor=1.0, extrapolation_factor=1.0))
    | {
        "final_logit_softcapping": 3.0,
        "hidden_act": "gelu_pytorch_tanh",
        "layer_types": [FULL, FULL],
        "sliding_window": 19,
        "sliding_window_pattern": 1,
    }
)


def gemma3(inner: Config) -> Config:
    """As in the releases, the activation and both RoPE bases are left to their defaults."""
    vision = {
        "model_type": "siglip_vision_model",
        "hidden_size": 8,
        "image_size": 4,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "patch_size": 2,
        "vision_use_head": False,
    }
    inner = inner | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    images = {"image_token_index": 0, "mm_tokens_per_image": 1}
    return wrap("Gemma3", "gemma3", inner, vision) | images


def gemma4(sizes: Config) -> Config:
    inner = {
        "attention_bias": False,
        "attention_k_eq_v": True,
        "enable_moe_block": "num_experts" in sizes,
        "final_logit_softcapping": 3.0,
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 0,
        "layer_types": [SLIDING, FULL] * 2,
        "num_experts": None,
        "num_global_key_value_heads": 1,
        "num_kv_shared_layers": 0,
        "rope_parameters": {
            FULL: {"rope_type": "proportional", "rope_theta": THETA, "partial_rotary_factor": 0.25},
            SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        },
        "sliding_window": 15,
        "top_k_experts": None,
        "use_bidirectional_attention": "vision",
        "use_double_wide_mlp": False,
        "vocab_size_per_layer_input": 300,
    }
    vision = shape(8, 1, 1, 1, 8, head=8) | {
        "model_type": "gemma4_vision",
        "patch_size": 2,
        "position_embedding_size": 4,
        "standardize": True,
    }
    config = wrap("Gemma4", "gemma4", gemma("", "gemma4_text", GELU | TIED | inner | sizes), vision)
    return config | {"audio_config": None, "image_token_id": 0}


GEMMA4 = gemma4(shape(32, 4, 6, 3, 64, head=16) | {"num_global_key_value_heads": 2})
GEMMA4_MOE = gemma4(
    shape(32, 4, 4, 2, 32, head=16)
    | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
)
# Two stages part the last window layer with its own keys from the one that shares them.
GEMMA4_SMALL = gemma4(
    shape(32, 6, 6, 2, 32, head=16)
    | {
        "attention_k_eq_v": False,
        "hidden_size_per_layer_input": 32,
        "layer_types": [SLIDING, FULL] * 3,
        "num_global_key_value_heads": None,
        "num_kv_shared_layers": 2,
        "use_bidirectional_attention": None,
        "use_double_wide_mlp": True,
    }
)


def case(name: str, config: Config) -> Case:
    return Case(name, config, tokens=80, released=True)


def twins(name: str, config: Config, others: tuple[str, ...] = ()) -> list[Case]:
    """Return one model as Hugging Face stores it, and again in other formats."""
    first = case(f"{name}-bf16", config)
    formats = others or ("mlx-bf16", "gguf-f16")
    return [first, *(replace(first, name=f"{name}-{kind}", twin=first.name) for kind in formats)]


MLX_ONLY = ("mlx-bf16",)
WIDE_GPT_OSS = gpt_oss(shape(64, 2, 6, 2, 96, head=16))
WIDE_LATENT = {"hidden_size": 64, "kv_lora_rank": 64}

CASES = [
    *twins("qwen3_vl", QWEN3_VL),
    *twins("qwen3_vl_moe", QWEN3_VL_MOE),
    *twins("qwen3_moe", QWEN3_MOE),
    *twins("glm4_moe", GLM4_MOE),
    *twins("minimax_m2", MINIMAX_M2),
    *twins("gpt_oss", gpt_oss(shape(32, 4, 6, 2, 32, head=16))),
    *twins("gemma3_text", GEMMA3_TEXT),
    *twins("gemma3", gemma3(GEMMA3_ODD), MLX_ONLY),
    case("gemma3-gguf-f16", gemma3(GEMMA3_IN_GGUF)),
    *twins("rnj1", RNJ1),
    *twins("gemma4", GEMMA4),
    *twins("gemma4_moe", GEMMA4_MOE),
    *twins("gemma4_small", GEMMA4_SMALL),
    *twins("step3p5", STEP3P5),
    *twins("qwen3_next", QWEN3_NEXT),
    *twins("qwen3_5", QWEN3_5),
    *twins("qwen3_5_moe", qwen3_5_moe(32)),
    *twins("deepseek_v3", DEEPSEEK_V3),
    # llama.cpp takes a missing query rank from the number of layers, so it has no such tiny model.
    *twins("deepseek_v3-no-q-rank", DEEPSEEK_V3_NO_Q_RANK, MLX_ONLY),
    *twins("kimi_k2", KIMI_K2),
    *twins("kimi_k25", kimi_k25({})),
    *twins("glm4_moe_lite", GLM4_MOE_LITE),
    case(
        "qwen3_moe-mlx4",
        QWEN3_MOE | shape(64, 2, 6, 2, 64, head=32) | {"moe_intermediate_size": 128},
    ),
    replace(case("deepseek_v3-mlx4", DEEPSEEK_V3 | WIDE_LATENT), mlx_group=32),
    replace(case("qwen3_5_moe-mixed-mlx3", qwen3_5_moe(64)), mlx_group=32, mlx_recipe="mixed_3_6"),
    replace(case("gemma4_small-mlx4", GEMMA4_SMALL), mlx_group=32),
    case("gpt_oss-mxfp4", WIDE_GPT_OSS),
    replace(case("gpt_oss-mlx-mxfp4-q8", WIDE_GPT_OSS), mlx_group=32),
    case("gpt_oss-gguf-mxfp4", WIDE_GPT_OSS),
    case("kimi_k25-int4", kimi_k25(TWO_EXPERT_LAYERS | {"moe_intermediate_size": 96})),
    case("qwen3_5-gguf-q4_0", QWEN3_5),
]
