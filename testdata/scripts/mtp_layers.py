"""The MTP layers that transformers' MtpModel cannot read, made of its modules as vLLM joins them.

Each runs as a model of its own, whose embeddings are replaced with the joined inputs.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch

import reference
import released
from reference import Tensors
from tiny_cases import Config

JOINING = r"[eh]norm|(eh|e|h)_proj"


def deepseek(config: Config, tensors: Tensors) -> tuple[Config, Tensors, dict[str, str]]:
    """Return the changes to the config, the layer's tensors, and how that model names them."""
    own = released.under(f"model.layers.{config['num_hidden_layers']}.", tensors)
    names = {r"^shared_head\.head": "lm_head", r"^shared_head": "model", r"^embed": "model.embed"}
    changes = {"num_hidden_layers": 1, "mlp_layer_types": ["sparse"], "indexer_types": ["full"]}
    return changes, own, names | {r"^(?!model|lm_head)": "model.layers.0."}


def deepseek_v4(_: Config, tensors: Tensors) -> tuple[Config, Tensors, dict[str, str]]:
    own = released.under("mtp.0.", tensors)
    own |= {name: tensors[name] for name in ("embed.weight", "head.weight")}
    changes = {"num_hidden_layers": 1, "compress_ratios": [0], "num_hash_layers": 0}
    return changes, own, {r"^(?=attn|ffn|hc_attn|hc_ffn)": "layers.0."}


def nemotron(config: Config, tensors: Tensors) -> tuple[Config, Tensors, dict[str, str]]:
    own = released.under("mtp.", tensors)
    own |= {name: tensors[name] for name in ("backbone.embeddings.weight", "lm_head.weight")}
    pattern = config["mtp_hybrid_override_pattern"]
    changes = {"num_hidden_layers": len(pattern), "hybrid_override_pattern": pattern}
    return changes, own, {r"^layers\.1\.final_layernorm": "norm_f", r"^(?=la|norm)": "backbone."}


KINDS = {
    "deepseek_v32": deepseek,
    "glm_moe_dsa": deepseek,
    "deepseek_v4": deepseek_v4,
    "nemotron_h": nemotron,
}


def hidden_states(model: reference.Model, tokens: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """Return what a model hands to an MTP layer, and its logits. V4 hands over its streams."""
    body, seen = model.model, []
    if hasattr(body, "hc_head"):
        hook = body.hc_head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    else:
        hook = model.lm_head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with hook:
        logits = reference.logits(model, tokens[0])
    return seen[0], logits


class Layer:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text())
        changes, own, names = KINDS[config["model_type"]](config, reference.unpacked(folder))
        joining = [name for name in own if re.search(rf"\b({JOINING})\.", name)]
        self.weights = {name.split(".")[-2]: own.pop(name).float() for name in joining}
        for pattern, new in names.items():
            own = {re.sub(pattern, new, name): tensor for name, tensor in own.items()}
        self.model = reference.filled(config | changes, own)
        self.epsilon = config.get("rms_norm_eps") or config["layer_norm_epsilon"]

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, x.shape[-1:], self.weights[name], self.epsilon)

    def __call__(self, tokens: torch.Tensor, states: torch.Tensor) -> tuple[Any, torch.Tensor]:
        """Take each token with the state before it, and return states and logits."""
        e = self.norm("enorm", self.model.get_input_embeddings()(tokens))
        h, w = self.norm("hnorm", states), self.weights
        if "eh_proj" in w:
            x = torch.cat([e, h], -1) @ w["eh_proj"].T
        else:
            x = (e @ w["e_proj"].T)[:, :, None] + h @ w["h_proj"].T
        first = self.model.model.layers[0]
        with first.register_forward_pre_hook(lambda _, inputs: (x, *inputs[1:])):
            return hidden_states(self.model, tokens)
