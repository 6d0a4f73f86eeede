"""The tiny models whose attention reads only what an indexer picks."""

from dataclasses import replace

from tiny_cases import THETA, new_rope, old_rope, shape
from tiny_families import (
    DEEPSEEK,
    LATENT,
    MLX_ONLY,
    case,
    latent_yarn,
    text,
    twins,
    without,
    wrap,
    yarn,
)

INDEXER = {"index_head_dim": 32, "index_n_heads": 6, "index_topk": 21}

DEEPSEEK_V32 = (
    DEEPSEEK
    | text("DeepseekV32", "deepseek_v32")
    | shape(32, 2, 7, 7, 32)
    | INDEXER
    | latent_yarn(0.707, 0.707)
    | {"n_group": 2, "rms_norm_eps": 1e-6}
)

GLM5 = (
    text("GlmMoeDsa", "glm_moe_dsa")
    | LATENT
    | shape(32, 2, 4, 4, 32, head=16)
    | INDEXER
    | new_rope()
    | {
        "indexer_rope_interleave": True,
        "moe_layer_freq": 1,
        "qk_head_dim": 48,
        "rms_norm_eps": 1e-5,
        "rope_interleave": True,
        "scoring_func": "sigmoid",
    }
)
# Two stages part the second layer from those that share its picks.
GLM5_2 = (
    GLM5
    | shape(32, 4, 3, 3, 32, head=32)
    | {
        "first_k_dense_replace": 3,
        "index_share_for_mtp_iteration": True,
        "index_skip_topk_offset": 2,
        "index_topk_freq": 4,
        "index_topk_pattern": None,
        "indexer_types": ["full", "full", "shared", "shared"],
        "mlp_layer_types": ["dense", "dense", "dense", "sparse"],
    }
)

M3_LAYERS = [0, 1, 1]
MINIMAX_M3 = wrap(
    "MiniMaxM3Sparse",
    "minimax_m3_vl",
    without(text("", ""), "model_type")
    | shape(32, 3, 9, 3, 32, head=16)
    | {
        "attention_output_gate": False,
        "dense_intermediate_size": 96,
        "hidden_act": "swigluoai",
        "moe_layer_freq": M3_LAYERS,
        "n_shared_experts": 1,
        "num_experts_per_tok": 2,
        "num_local_experts": 4,
        "num_mtp_modules": 7,
        "num_nextn_predict_layers": 1,
        "partial_rotary_factor": 0.5,
        "qk_norm_type": "per_head",
        "rope_theta": THETA,
        "rotary_dim": 8,
        "routed_scaling_factor": 2.0,
        "scoring_func": "sigmoid",
        "shared_intermediate_size": 32,
        "sparse_attention_config": {
            "sparse_attention_freq": M3_LAYERS,
            "sparse_block_size": 8,
            "sparse_disable_index_value": M3_LAYERS,
            "sparse_index_dim": 32,
            "sparse_init_block": 0,
            "sparse_local_block": 1,
            "sparse_num_index_heads": 3,
            "sparse_score_type": "max",
            "sparse_topk_blocks": 3,
            "use_sparse_attention": True,
        },
        "swiglu_alpha": 1.702,
        "swiglu_limit": 7.0,
        "use_gemma_norm": True,
        "use_qk_norm": True,
        "use_routing_bias": True,
    },
    without(shape(12, 1, 1, 1, 8), "num_key_value_heads")
    | {"model_type": "clip_vision_model", "image_size": 4, "patch_size": 2},
) | {"image_token_index": 0, "projector_hidden_size": 8, "video_token_index": 0}

# The ratios go on into the MTP layer.
DEEPSEEK_V4 = (
    text("DeepseekV4", "deepseek_v4")
    | without(shape(32, 4, 8, 1, 0, head=32), "intermediate_size")
    | old_rope(**yarn(type="yarn"))
    | INDEXER
    | {
        "attention_bias": False,
        "compress_ratios": [0, 4, 128, 4, 0],
        "compress_rope_theta": 4 * THETA,
        "hc_eps": 1e-6,
        "hc_mult": 4,
        "hc_sinkhorn_iters": 20,
        "index_topk": 11,
        "moe_intermediate_size": 32,
        "n_routed_experts": 4,
        "n_shared_experts": 1,
        "norm_topk_prob": True,
        "num_experts_per_tok": 2,
        "num_hash_layers": 3,
        "num_nextn_predict_layers": 1,
        "o_groups": 4,
        "o_lora_rank": 32,
        "q_lora_rank": 32,
        "qk_rope_head_dim": 16,
        "routed_scaling_factor": 1.5,
        "scoring_func": "sqrtsoftplus",
        "sliding_window": 19,
        "swiglu_limit": 1.5,
        "topk_method": "noaux_tc",
    }
)
V4_FORMATS = ("mxfp4", "gguf-mxfp4", "mlx-bf16")  # the converter takes only packed experts

CASES = [
    *twins("deepseek_v32", DEEPSEEK_V32),
    *twins("glm5", GLM5, MLX_ONLY),
    *twins("glm5_2", GLM5_2, ("gguf-f16",)),  # mlx-lm has no shared indexers
    *twins("minimax_m3", MINIMAX_M3),
    *(replace(twin, tokens=270) for twin in twins("deepseek_v4", DEEPSEEK_V4, V4_FORMATS)),
    replace(case("glm5-mlx4", GLM5), mlx_group=32),
]
