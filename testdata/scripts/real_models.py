"""Prepare SmolLM2 in each format, and a T5, with reference data, in DIR. What is there is kept.

text.txt                English prose, for perplexity and KL divergence
135m/hf                 the model as released
135m/NAME.gguf, mlxN    the same, by llama.cpp's and mlx-lm's converters
135m/prompts.json       chats, and the reference's greedy tokens with the two likeliest at each step
135m/kl/NAME.safetensors  `tokens` [512], and `logprobs` [256, vocab] after tokens 256 to 511
135m/peer.json          llama.cpp's mean KL divergence from those, and its perplexity on text.txt
135m/peer_cache.json    what a q8_0 KV cache costs llama.cpp, as a KL divergence
flan-t5-small/          as released, with its tokenizer's ids and its encoder's states
1.7b/                   with --large: two GGUF files, a text.txt of 4 chunks, and peer.json
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import huggingface_hub
import mlx_lm
import safetensors.torch
import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "peers"))

import accuracy
import llama_cpp
import reference
import tiny_encoders

GGUF_KINDS = ["q4_0", "q8_0", "q4_k_m"]
MLX_BITS = {"mlx4": 4, "mlx8": 8}
REPLY_TOKENS = 64
SCORED = slice(accuracy.CONTEXT // 2, None)

TOPICS = ["objects", "naming", "exceptions", "calls", "import", "function", "class", "try"]
TEXT_LENGTH = 20_000

CHATS = [
    [("user", "What is the capital of France?")],
    [("user", "Write a Python function that returns the n-th Fibonacci number, and explain it.")],
    [
        ("system", "You are a patient teacher. Answer step by step."),
        ("user", "A train covers 180 km in 2.5 hours. How far does it go in 40 minutes?"),
    ],
    [
        ("user", "Suggest a name for a bakery."),
        ("assistant", 'How about "The Rolling Pin"?'),
        ("user", "Très bien! Now write a short advert for its crème brûlée and 抹茶 cake 🍰."),
    ],
    [
        (
            "user",
            "Summarise this, then say what might happen next.\n\n"
            "The lighthouse on Carrow Point was built in 1871, after three ships were lost in one "
            "winter. For a century its keepers climbed 142 steps each evening to light the lamp. "
            "When the light was automated in 1974, the last keeper, Mara Ellis, stayed on in the "
            "cottage and kept a daily record of the birds that passed. Her forty notebooks were "
            "found last spring in a tea chest. They show that the terns now arrive nineteen days "
            "earlier than they did, and that two kinds of gull have gone altogether. The council, "
            "which had meant to sell the cottage, has put off its decision until the autumn.",
        )
    ],
]


def missing(target: Path) -> Iterator[Path]:
    """Yield where to write target, or nothing if it exists."""
    if not target.exists():
        print(f"making {target}", file=sys.stderr)
        with llama_cpp.staged(target) as partial:
            yield partial


def prose() -> str:
    """Return the plain paragraphs of Python's language reference, which comes with Python."""
    blocks = (block for name in TOPICS for block in topics[name].split("\n\n"))
    plain = (" ".join(b.split()) for b in blocks if b[:1].isupper() and b.rstrip().endswith("."))
    return "\n\n".join(dict.fromkeys(plain))[:TEXT_LENGTH].rpartition("\n\n")[0]


def snapshot(size: str) -> Path:
    files = ["*.json", "merges.txt", "model.safetensors"]
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    return Path(
        huggingface_hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
    )


def greedy_replies(origin: Path) -> list[dict[str, object]]:
    model = reference.load(origin)
    tokenizer = transformers.AutoTokenizer.from_pretrained(origin)
    replies: list[dict[str, object]] = []
    for chat in CHATS:
        messages = [{"role": role, "content": content} for role, content in chat]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        fresh, cache, tokens, steps = prompt, None, [], []
        for _ in range(REPLY_TOKENS):
            output = model(torch.tensor([fresh]), cache=cache, logits_to_keep=1)
            logprobs, top = (x.tolist() for x in output.logits[0, -1].log_softmax(-1).topk(2))
            fresh, cache = top[:1], output.cache
            tokens += fresh
            steps.append({"top": top, "logprobs": logprobs})
        replies.append(
            {"messages": messages, "prompt_tokens": prompt, "tokens": tokens, "steps": steps}
        )
    return replies


def write_distributions(folder: Path, name: str, text: Path, target: Path) -> None:
    origin = folder / "hf"
    if name in MLX_BITS:
        model = reference.load_mlx(origin, folder / name)
    else:
        model = reference.load_gguf(origin, folder / f"{name}.gguf")
    ids = transformers.AutoTokenizer.from_pretrained(origin).encode(text.read_text("utf-8"))
    tokens = torch.tensor(ids[: accuracy.CONTEXT], dtype=torch.int32)
    logprobs = reference.logits(model, tokens)[SCORED].double().log_softmax(-1).float()
    safetensors.torch.save_file({"tokens": tokens, "logprobs": logprobs}, target)


def peer_divergence(folder: Path, name: str) -> float:
    """Return the mean over positions of KL(reference || llama.cpp)."""
    expected = safetensors.torch.load_file(folder / "kl" / f"{name}.safetensors")
    logits = accuracy.logits(folder / f"{name}.gguf", expected["tokens"].tolist())
    p = expected["logprobs"].double()
    q = torch.from_numpy(logits[SCORED]).double().log_softmax(-1)
    return (p.exp() * (p - q)).sum(-1).mean().item()


def prepare_small(folder: Path, text: Path) -> None:
    origin = folder / "hf"
    for path in missing(origin):
        shutil.copytree(snapshot("135M"), path)
    for path in missing(folder / "f16.gguf"):
        llama_cpp.convert(origin, path, "f16")
    for kind in GGUF_KINDS:
        for path in missing(folder / f"{kind}.gguf"):
            llama_cpp.quantize(folder / "f16.gguf", path, kind)
    for name, bits in MLX_BITS.items():
        for path in missing(folder / name):
            mlx_lm.convert(str(origin), str(path), quantize=True, q_bits=bits)
    for path in missing(folder / "prompts.json"):
        path.write_text(json.dumps(greedy_replies(origin)))
    for name in [*GGUF_KINDS, *MLX_BITS]:
        for path in missing(folder / "kl" / f"{name}.safetensors"):
            write_distributions(folder, name, text, path)
    for path in missing(folder / "peer.json"):
        kl = {kind: peer_divergence(folder, kind) for kind in GGUF_KINDS}
        perplexity = {
            k: accuracy.perplexity(folder / f"{k}.gguf", text) for k in ["f16", *GGUF_KINDS]
        }
        path.write_text(json.dumps({"kl": kl, "perplexity": perplexity}, indent=2))
    for path in missing(folder / "peer_cache.json"):
        path.write_text(json.dumps(accuracy.cache_divergence(folder / "f16.gguf", text, chunks=2)))


def prepare_large(folder: Path, text: Path, chunks: int = 4) -> None:
    for path in missing(folder / "bf16.gguf"):
        llama_cpp.convert(snapshot("1.7B"), path, "bf16")
    for path in missing(folder / "q4_0.gguf"):
        llama_cpp.quantize(folder / "bf16.gguf", path, "q4_0")
    for path in missing(folder / "text.txt"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot("1.7B"))
        # A few tokens more than is scored, so that the cut cannot change the last chunk.
        tokens = tokenizer.encode(text.read_text("utf-8"))[: chunks * accuracy.CONTEXT + 16]
        path.write_text(tokenizer.decode(tokens).rstrip(), "utf-8")
    for path in missing(folder / "peer.json"):
        perplexity = accuracy.perplexity(folder / "q4_0.gguf", folder / "text.txt")
        path.write_text(json.dumps({"perplexity": {"q4_0": perplexity}}, indent=2))


def prepare_t5(folder: Path) -> None:
    files = ["config.json", "tokenizer*.json", "spiece.model", "model.safetensors"]
    for path in missing(folder):
        origin = huggingface_hub.snapshot_download("google/flan-t5-small", allow_patterns=files)
        tiny_encoders.real_t5(shutil.copytree(Path(origin), path))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("dir", type=Path)
    parser.add_argument("--large", action="store_true", help="also the 1.7B model")
    args = parser.parse_args()
    text = args.dir / "text.txt"
    for path in missing(text):
        path.write_text(prose(), "utf-8")
    prepare_small(args.dir / "135m", text)
    prepare_t5(args.dir / "flan-t5-small")
    if args.large:
        prepare_large(args.dir / "1.7b", text)


if __name__ == "__main__":
    main()
