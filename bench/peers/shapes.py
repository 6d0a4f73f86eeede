"""Write Llama 3.2 1B's shape, with random weights, as DIR/FORMAT.gguf.

The vocabulary is made up but has the real one's size, so that loading takes as long. With fewer
layers it shrinks too, so that the head keeps its share of the work.
"""

import argparse
import random
import string
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

import llama_cpp

LAYERS, HIDDEN, HEADS, KV_HEADS, HEAD, MLP = 16, 2048, 32, 8, 64, 8192
ORDINARY_TOKENS, SPECIAL_TOKENS, MERGES = 128_000, 256, 280_147

SPECIALS = {
    0: "<|begin_of_text|>",
    1: "<|end_of_text|>",
    6: "<|start_header_id|>",
    7: "<|end_header_id|>",
    9: "<|eot_id|>",
}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|start_header_id|>{{ message['role'] }}<|end_header_id|>\n\n"
    "{{ message['content'] | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)


def vocabulary(count: int) -> tuple[list[str], list[str]]:
    """Return byte-level tokens and merges: all bytes, then every piece of some random words."""
    rng = random.Random(0)
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    pieces = dict.fromkeys(map(chr, [*printable, *range(256, 512 - len(printable))]))
    space = chr(256 + ord(" "))
    while len(pieces) < count:
        word = space + "".join(rng.choices(string.ascii_lowercase, k=10))
        for size in range(2, len(word) + 1):
            pieces |= dict.fromkeys(word[i : i + size] for i in range(len(word) - size + 1))
    tokens = sorted(list(pieces)[:count], key=len)
    # Each token has one merge that makes it, and many have more.
    cuts = [(i, 1) for i, token in enumerate(tokens) if len(token) > 1]
    others = [(i, cut) for i, token in enumerate(tokens) for cut in range(2, len(token))]
    cuts += rng.sample(others, MERGES * count // ORDINARY_TOKENS - len(cuts))
    return tokens, [f"{tokens[i][:cut]} {tokens[i][cut:]}" for i, cut in sorted(cuts)]


def add_tokenizer(writer: gguf.GGUFWriter, ordinary: int) -> None:
    tokens, merges = vocabulary(ordinary)
    specials = [SPECIALS.get(i, f"<|reserved_special_token_{i}|>") for i in range(SPECIAL_TOKENS)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens + specials)
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * len(specials)
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(len(tokens) + specials.index("<|begin_of_text|>"))
    writer.add_eos_token_id(len(tokens) + specials.index("<|eot_id|>"))
    writer.add_add_bos_token(True)
    writer.add_chat_template(TEMPLATE)


def add_settings(writer: gguf.GGUFWriter, layers: int, tokens: int) -> None:
    writer.add_name("Llama 3.2 1B shape, random weights")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(layers)
    writer.add_context_length(131_072)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(MLP)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_rope_dimension_count(HEAD)
    writer.add_rope_freq_base(500_000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(tokens)


def tensor_shapes(layers: int, tokens: int) -> dict[str, tuple[int, ...]]:
    layer = {
        "attn_norm": (HIDDEN,),
        "attn_q": (HEADS * HEAD, HIDDEN),
        "attn_k": (KV_HEADS * HEAD, HIDDEN),
        "attn_v": (KV_HEADS * HEAD, HIDDEN),
        "attn_output": (HIDDEN, HEADS * HEAD),
        "ffn_norm": (HIDDEN,),
        "ffn_gate": (MLP, HIDDEN),
        "ffn_up": (MLP, HIDDEN),
        "ffn_down": (HIDDEN, MLP),
    }
    return {
        "token_embd.weight": (tokens, HIDDEN),
        **{f"blk.{i}.{name}.weight": shape for i in range(layers) for name, shape in layer.items()},
        "output_norm.weight": (HIDDEN,),
    }


def write_f16(file: Path, layers: int) -> None:
    ordinary = ORDINARY_TOKENS * layers // LAYERS
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(file, "llama")
    add_settings(writer, layers, ordinary + SPECIAL_TOKENS)
    add_tokenizer(writer, ordinary)
    for name, shape in tensor_shapes(layers, ordinary + SPECIAL_TOKENS).items():
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, np.float32))
        else:
            values = rng.standard_normal(shape, dtype=np.float32)
            values *= 0.02
            writer.add_tensor(name, values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("formats", nargs="+", help="as llama-quantize names them, such as q4_0")
    parser.add_argument("--layers", type=int, default=LAYERS)
    args = parser.parse_args()
    folder = args.dir
    missing = [kind for kind in args.formats if not (folder / f"{kind}.gguf").exists()]
    if not missing:
        return
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        original = Path(scratch) / "f16.gguf"
        write_f16(original, args.layers)
        for kind in missing:
            file = folder / f"{kind}.gguf"
            print(f"making {file}", file=sys.stderr)
            llama_cpp.quantize(original, file, kind, pure=kind != "q4_k_m")


if __name__ == "__main__":
    main()
