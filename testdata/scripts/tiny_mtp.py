"""Write testdata/mtp, which has what transformers drafts for some tiny models.

A file holds a `prompt`, the model's greedy `reply` [R] and `logits` [R, depth, vocab]: those of
each greedy guess, once the reply has 1, 2, ... tokens.
"""

import copy
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from transformers.conversion_mapping import get_checkpoint_conversion_mapping
from transformers.modeling_layers import MtpModel

import mtp_layers
import reference
import released
from tiny_models import TESTDATA

FAMILIES = [
    "deepseek_v3",
    "glm4_moe",
    "glm4_moe_lite",
    "qwen3_next",
    "qwen3_5",
    "qwen3_5_moe",
    "step3p5",
    "deepseek_v32",
    "glm5",
    "glm5_2",
    "deepseek_v4",
    "nemotron_h_latent",
]
PROMPT, REPLY, DEPTH = 93, 6, 3  # so that the reply crosses into another page

# From tokens and the state before each, to the next states and the logits of each position.
Layer = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def follow_llama_cpp(model: reference.Model, mtp: reference.Model) -> None:
    """Give Step's layer bare hidden states, and the norm and head that transformers cannot find."""
    layer = f"model.layers.{model.config.get_text_config().num_hidden_layers}"
    tensors = reference.unpacked(Path(model.config.name_or_path))
    own = released.under(f"{layer}.transformer.shared_head.", tensors)
    decoder = model.get_decoder()
    model.lm_head = torch.nn.Sequential(OrderedDict(norm=decoder.norm, output=model.lm_head))
    decoder.norm = torch.nn.Identity()
    mtp.shared_head = copy.deepcopy(model.lm_head)
    mtp.shared_head.load_state_dict(own)


def load_mtp(model: reference.Model, family: str) -> Layer:
    """Tell transformers what it knows only of the released sizes, and have it read the layer."""
    config = model.config.get_text_config()
    config.num_mtp_layers = 1
    if family == "qwen3_5_moe":  # only this layer's experts are not fused in the file
        model._weight_conversions = get_checkpoint_conversion_mapping("qwen2_moe")
    if family == "step3p5":
        config.mtp_per_layer_config = {
            0: {"num_attention_heads": config.num_sliding_attention_heads}
        }
        config.chain_hidden_post_norm = False
    else:
        config.mtp_layer_types, config.mtp_mlp_layer_types = ["full_attention"], ["sparse"]
    layer = rf"layers\.{config.num_hidden_layers}\."
    model._keys_to_ignore_on_load_unexpected = [r"^mtp\.", layer]
    mtp = MtpModel.from_pretrained(model).eval()
    if family == "step3p5":
        follow_llama_cpp(model, mtp)

    def run(tokens: torch.Tensor, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        positions = torch.arange(1, tokens.shape[1] + 1)[None]
        after = mtp.forward_layer(0, states, positions, None, input_ids=tokens)
        logits = mtp.shared_head(after)[0]
        torch.testing.assert_close(logits[-1], mtp(tokens, states, None, positions, None)[1][0, 0])
        return after, logits

    return run


def guess(layer: Layer, tokens: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    """Return the logits of each guess. The layer goes deeper on its own output."""
    guesses = []
    for _ in range(DEPTH):
        after, logits = layer(tokens[:, 1:], states)
        guesses.append(logits[-1])
        states = torch.cat([states, after[:, -1:]], 1)
        tokens = torch.cat([tokens, logits[-1].argmax()[None, None]], 1)
    return torch.stack(guesses)


@torch.no_grad()
def write(family: str) -> None:
    folder = TESTDATA / "models" / f"{family}-bf16"
    model = reference.load(folder)
    model.config.name_or_path = str(folder)
    joined = model.config.model_type in mtp_layers.KINDS
    layer = mtp_layers.Layer(folder) if joined else load_mtp(model, family)
    known = safetensors.torch.load_file(folder / "expected.safetensors")["tokens"]
    length = PROMPT + 32 * (family == "deepseek_v4")  # and there completes a pool of 128
    prompt = torch.cat([known, known.flip(0)])[:length]
    tokens, logits = prompt.long()[None], []
    for _ in range(REPLY):
        states, own = mtp_layers.hidden_states(model, tokens)
        tokens = torch.cat([tokens, own[-1].argmax()[None, None]], 1)
        logits.append(guess(layer, tokens, states))
    expected = {"prompt": prompt, "reply": tokens[0, length:].int(), "logits": torch.stack(logits)}
    safetensors.torch.save_file(expected, TESTDATA / "mtp" / f"{family}.safetensors")


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        write(name)
