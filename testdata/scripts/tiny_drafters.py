"""Makes testdata/drafters: random block drafters for the tiny Qwen3, with their makers' logits.

    tiny_drafters.py DFLASH DEEPSPEC SPECULATORS

Each argument is the folder of a checkout. The last asks for its own version, so it must also be
installed, which --no-deps is enough for. The files here were made with
  z-lab/dflash              44947fbf71114e241c96de194f4b382b5dd330d0
  deepseek-ai/DeepSpec      afdfa7c9382a3341a3e6f17756dd816da79f132c
  vllm-project/speculators  c05b95b303f7d4f21e8d7624e0ffa1c2d9b4d73b
"""

import copy
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import torch
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModelForCausalLM, DynamicCache

TESTDATA = Path(__file__).parent.parent
# The mask is the last row of the vocabulary. Tests make it padding, as it is in Qwen3.
MASK, BLOCK = 299, 5
# Where the blocks start. The second follows two right guesses, and both cross a page's end.
ANCHORS = (28, 31)
TOKENS = torch.randperm(MASK, generator=torch.Generator().manual_seed(0))[None, :48]

# The logits of a block's guesses, and those of its confidence head.
Guesses = tuple[torch.Tensor, torch.Tensor | None]
Drafter = tuple[Any, Callable[[int], Guesses]]


def as_flash(module: Any, q: Any, k: Any, v: Any, _: Any, **options: Any) -> tuple[Any, None]:
    """Applies a layer's window as FlashAttention does. The kernels for a CPU ignore it."""
    positions = torch.arange(k.shape[2])
    distance = (positions[-q.shape[2] :, None] - positions).abs()
    seen = distance < (options["sliding_window"] or len(positions))
    attended = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, seen, scale=module.scaling, enable_gqa=True
    )
    return attended.transpose(1, 2), None


def layers_for(target: Any, window: int | None) -> Any:
    config = copy.deepcopy(target.config)
    config.update(
        {
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 16,
            "intermediate_size": 32,
            "use_sliding_window": bool(window),
            "sliding_window": window,
            "layer_types": ["sliding_attention" if window else "full_attention", "full_attention"],
        }
    )
    return config


def randomized(model: Any) -> Any:
    for parameter in model.parameters():
        noise = torch.randn_like(parameter)
        noise = noise / parameter.shape[1] ** 0.5 if parameter.ndim == 2 else 1 + noise / 4
        parameter.copy_(noise.bfloat16())
    return model.eval()


def block_at(anchor: int) -> torch.Tensor:
    return torch.tensor([[int(TOKENS[0, anchor])] + [MASK] * (BLOCK - 1)])


def z_lab(target: Any, states: Any, window: int | None) -> Drafter:
    code, config = import_module("dflash.model"), layers_for(target, window)
    config.update({"block_size": BLOCK, "num_target_layers": target.config.num_hidden_layers})
    config.dflash_config = {"mask_token_id": MASK, "target_layer_ids": [0, 2] if window else [0, 1]}
    model, cache = randomized(code.DFlashDraftModel(config)), DynamicCache()
    config._attn_implementation = "as_flash" if window else "sdpa"
    features = code.extract_context_feature(states, model.target_layer_ids)

    def guess(anchor: int) -> Guesses:
        known = cache.get_seq_length()
        hidden = model(
            target_hidden=features[:, known:anchor],
            noise_embedding=target.model.embed_tokens(block_at(anchor)),
            position_ids=torch.arange(known, anchor + BLOCK)[None],
            past_key_values=cache,
            is_causal=False,
        )
        cache.crop(-BLOCK)
        return target.lm_head(hidden)[0, 1:], None

    return model, guess


def deep_spec(target: Any, states: Any, rank: int) -> Drafter:
    code = import_module("deepspec.modeling.dspark.qwen3.modeling")
    settings = {
        "num_draft_layers": 2,
        "target_layer_ids": [-1, 0, 1] if rank else [1],
        "block_size": BLOCK,
        "mask_token_id": MASK,
        "num_anchors": 8,
        "markov_rank": rank,
        "markov_head_type": "vanilla",
        "confidence_head_alpha": rank,
        "confidence_head_with_markov": True,
    }
    config = import_module("deepspec.modeling.dspark.qwen3.config").build_draft_config(
        layers_for(target, None), import_module("deepspec.utils.config").ConfigNode(settings)
    )
    config.num_target_layers, config._attn_implementation = target.config.num_hidden_layers, "sdpa"
    model, cache = randomized(code.Qwen3DSparkModel(config)), DynamicCache()
    common = import_module("deepspec.modeling.dspark.common")
    features = common.extract_context_feature(states, model.target_layer_ids)

    def guess(anchor: int) -> Guesses:
        known = cache.get_seq_length()
        hidden = model._forward_backbone(
            target_hidden_states=features[:, known:anchor],
            noise_embedding=model.embed_tokens(block_at(anchor)),
            position_ids=torch.arange(known, anchor + BLOCK)[None],
            past_key_values=cache,
            is_causal=False,
        )
        cache.crop(-BLOCK)
        tokens, logits = model.sample_draft_tokens(
            model.compute_logits(hidden), first_prev_token_ids=TOKENS[:, anchor]
        )
        before = torch.cat([TOKENS[:, anchor, None], tokens[:, :-1]], 1)
        return logits[0], model.predict_confidence_step(hidden, before)

    return model, guess


def speculators(target: Any, states: Any) -> Drafter:
    """Its windowed layer is causal, and sees the whole of this text."""
    code, layers = import_module("speculators.models.dspark"), layers_for(target, 64)
    layers._attn_implementation, layers.tie_word_embeddings = "sdpa", False
    config = code.DSparkSpeculatorConfig(
        transformer_layer_config=layers,
        draft_vocab_size=layers.vocab_size,
        block_size=BLOCK,
        aux_hidden_state_layer_ids=[1, 2],
        mask_token_id=MASK,
        markov_rank=8,
    )
    model = randomized(code.DSparkDraftModel(config))
    features = torch.cat([states[i] for i in model.target_layer_ids], -1)

    def guess(anchor: int) -> Guesses:
        anchors = torch.arange(TOKENS.shape[1])[None] == anchor
        hidden, logits, *_ = model._backbone_forward(
            features, TOKENS, anchors.float(), states[-1], TOKENS * 0, max_anchors=1
        )
        before = TOKENS[:, anchor, None]
        for i in range(BLOCK):
            bias = model.markov_head.block_bias(prev_token_ids=before, hidden_states=hidden)
            logits[:, i] += bias[:, i]
            before = torch.cat([before, logits[:, i, None].argmax(-1)], 1)
        embedded = model.markov_head.prev_embeddings(before[:, :-1])
        return logits[0], model.confidence_head(torch.cat([hidden, embedded], -1))

    return model, guess


def save(name: str, model: Any, guess: Callable[[int], Guesses]) -> None:
    folder, blocks = TESTDATA / "drafters" / name, [guess(anchor) for anchor in ANCHORS]
    expected = {
        "tokens": TOKENS.int(),
        "anchors": torch.tensor(ANCHORS).int(),
        "logits": torch.cat([logits for logits, _ in blocks]),
        "confidence": torch.cat([torch.empty(0), *(c[0] for _, c in blocks if c is not None)]),
    }
    assert "dflash" in name or MASK not in expected["logits"].argmax(-1)  # the next slot reads it
    model.bfloat16().save_pretrained(folder)
    save_file(expected, folder / "expected.safetensors")
    for code in folder.glob("*.py"):
        code.unlink()


def main() -> None:
    dflash, deepspec, library = sys.argv[1:]
    sys.path += [dflash, deepspec, f"{library}/src"]
    sys.modules["speculators.train.data"] = Mock()  # it needs much, and only for training
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    AttentionInterface.register("as_flash", as_flash)
    target = AutoModelForCausalLM.from_pretrained(TESTDATA / "models/qwen3-f32")
    states = target(TOKENS, output_hidden_states=True).hidden_states
    save("z-lab-dflash", *z_lab(target, states, None))
    save("z-lab-dflash-window", *z_lab(target, states, 8))
    save("deepspec-dflash", *deep_spec(target, states, 0))
    save("deepspec-dspark", *deep_spec(target, states, 32))
    save("speculators-dspark", *speculators(target, states))


if __name__ == "__main__":
    main()
