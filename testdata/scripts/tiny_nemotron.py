"""The tiny models with Mamba2 layers."""

import math
from dataclasses import replace

from tiny_cases import Config, shape
from tiny_families import MLX_ONLY, case, text, twins, without


def nemotron(pattern: str, heads: int, head_size: int, groups: int) -> Config:
    return without(text("NemotronH", "nemotron_h"), "hidden_act", "rms_norm_eps") | {
        **shape(32, len(pattern), 6, 2, 96, head=16),
        "attention_bias": False,
        "chunk_size": 32,
        "conv_kernel": 4,
        "hybrid_override_pattern": pattern,
        "layer_norm_epsilon": 3e-4,
        "mamba_head_dim": head_size,
        "mamba_hidden_act": "silu",
        "mamba_num_heads": heads,
        "mamba_proj_bias": False,
        "mlp_bias": False,
        "mlp_hidden_act": "relu2",
        "n_groups": groups,
        "sliding_window": None,
        "ssm_state_size": 32,
        "time_step_floor": 1e-4,
        "time_step_max": 0.1,
        "time_step_min": 1e-3,
        "use_bias": False,
        "use_conv_bias": True,
    }


EXPERTS = {
    "moe_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 64,
    "n_group": 1,
    "n_routed_experts": 5,
    "n_shared_experts": 1,
    "norm_eps": 3e-4,
    "norm_topk_prob": True,
    "num_experts_per_tok": 2,
    "partial_rotary_factor": 1.0,
    "rope_theta": 10000,
    "routed_scaling_factor": 2.5,
    "topk_group": 1,
}

# Python writes this limit as Infinity, which is not JSON. The releases have it so.
DENSE = nemotron("M-M*-", 4, 80, 2) | {"time_step_limit": [0.0, math.inf]}
MOE = nemotron("MEM*E", 8, 16, 4) | EXPERTS
LATENT_MOE = (
    nemotron("ME*M", 12, 16, 6)
    | EXPERTS
    | {"moe_latent_size": 64, "mtp_hybrid_override_pattern": "*E", "num_nextn_predict_layers": 1}
)

CASES = [
    *twins("nemotron_h", DENSE),
    *twins("nemotron_h_moe", MOE, MLX_ONLY),
    *twins("nemotron_h_latent", LATENT_MOE),
    replace(case("nemotron_h-mlx4", DENSE), mlx_group=32),
]
