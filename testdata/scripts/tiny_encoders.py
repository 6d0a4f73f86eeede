"""Make tiny random encoders of image models, with what transformers gives for some prompts.

Each folder in testdata/images/encoders has weights, a tokenizer in the files that came before
tokenizer.json, the same tokenizer as json/tokenizer.json, ids.json and expected/model.safetensors.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import sentencepiece
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenizer_cases
from tokenizer_cases import write_json

ROOT = Path(__file__).resolve().parents[1] / "images" / "encoders"
PROMPTS = ["A café's sign, at 3 o'clock", " ", "the quick brown fox " * 2 + "<|endoftext|> jumps"]
T5_ROWS = 72
RULES = ["FF21\t41", "FB01\t66 69", "65 301\tE9", "A\t20", "9\t20", "4\t", "A0\t20", "AD\t"]
QWEN_MARKS = ["im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
# In pixels. A cell has 4, and a window 12, so those at the edges are partial.
PICTURES = [(20, 16), (8, 12)]
SIZES = [(1024, 1024), (1184, 896), (448, 320), (42, 70), (10, 50), (4096, 3500), (1, 1)]


def save_tokenizer(folder: Path, tokenizer: Any) -> None:
    (folder / "json").mkdir()
    tokenizer.backend_tokenizer.save(str(folder / "json" / "tokenizer.json"), pretty=False)
    texts = [*tokenizer_cases.test_texts(40, 12), "İ ΟΔΟΣ <|ENDOFTEXT|>! Ａﬁ <extra_id_7>a"]
    write_ids(folder, tokenizer, texts)


def write_ids(folder: Path, tokenizer: Any, texts: list[str]) -> None:
    write_json(folder / "ids.json", {"texts": texts, "ids": tokenizer(texts)["input_ids"]})


def byte_level(folder: Path, kind: Any, specials: list[str], suffix: str = "") -> Any:
    """Train a tokenizer of CLIP's or Qwen2's kind, whose specials follow its vocabulary."""
    steps, trained = kind().backend_tokenizer, Tokenizer(models.BPE())
    trained.normalizer, trained.pre_tokenizer = steps.normalizer, steps.pre_tokenizer
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer_cases.train(trained, 620, initial_alphabet=alphabet, end_of_word_suffix=suffix)
    merges = json.loads(trained.to_str())["model"]["merges"]
    pieces = [*alphabet, *(c + suffix for c in alphabet), *map("".join, merges)]
    pieces = list(dict.fromkeys(pieces))
    vocab = pieces + specials if suffix else pieces
    write_json(folder / "vocab.json", {piece: i for i, piece in enumerate(vocab)})
    lines = ["#version: 0.2", *map(" ".join, merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", "utf-8")
    added = {
        len(pieces) + i: {"content": content, "special": True, "normalized": "start" in content}
        for i, content in enumerate(specials)
    }
    write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": added})
    return kind.from_pretrained(folder)


def sentence_piece(folder: Path) -> Any:
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        print(*RULES, sep="\n", file=rules, flush=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tokenizer_cases.PHRASES + PROMPTS),
            model_writer=model,
            normalization_rule_tsv=rules.name,
            vocab_size=260,
            hard_vocab_limit=False,
            character_coverage=0.98,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    (folder / "spiece.model").write_bytes(model.getvalue())
    return transformers.T5Tokenizer.from_pretrained(folder)


def randomized(model: Any, folder: Path) -> Any:
    """Give every weight a say, and save them as bf16."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.normal_(0 if name.endswith("bias") else 1, 0.3)
        else:
            weight.normal_(0, weight[0].numel() ** -0.5)
        weight.copy_(weight.bfloat16())
    model.config.save_pretrained(folder)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        tensors = safetensors.torch.load_file(f"{saved}/model.safetensors")
    prefix = "text_model." if "final_layer_norm.bias" in tensors else ""
    tensors = {prefix + k: v.bfloat16() for k, v in tensors.items() if "lm_head" not in k}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return model.eval()


def t5_states(model: Any, tokenizer: Any, prompt: str, rows: int) -> torch.Tensor:
    ids = tokenizer(prompt, padding="max_length", max_length=rows, return_tensors="pt").input_ids
    return torch.as_tensor(model(ids)[0][0])


def t5(folder: Path) -> dict[str, torch.Tensor]:
    tokenizer = sentence_piece(folder)
    save_tokenizer(folder, tokenizer)
    config = transformers.T5Config(
        vocab_size=len(tokenizer) + 3,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=3,
        relative_attention_max_distance=32,
        feed_forward_proj="gated-gelu",
    )
    model = randomized(transformers.T5EncoderModel(config), folder)
    return {str(i): t5_states(model, tokenizer, p, T5_ROWS) for i, p in enumerate(PROMPTS)}


def clip(folder: Path) -> dict[str, torch.Tensor]:
    specials = ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = byte_level(folder, transformers.CLIPTokenizer, specials, "</w>")
    save_tokenizer(folder, tokenizer)
    config = transformers.CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=20,
        bos_token_id=0,
        eos_token_id=2,
    )
    model = randomized(transformers.CLIPTextModel(config), folder)
    ids = tokenizer(PROMPTS, padding="max_length", max_length=20, truncation=True).input_ids
    return {str(i): row.clone() for i, row in enumerate(model(torch.tensor(ids)).pooler_output)}


def picture(size: tuple[int, int]) -> Image.Image:
    """The tests draw the same."""
    y, x, color = np.indices((size[1], size[0], 3))
    return Image.fromarray(((x * x * 7 + y * 29 + x * y * 3 + color * 90) % 256).astype(np.uint8))


def qwen(folder: Path) -> dict[str, torch.Tensor]:
    import diffusers  # slow to load, and only this needs it

    specials = [f"<|{mark}|>" for mark in ["endoftext", *QWEN_MARKS]]
    tokenizer = byte_level(folder, transformers.Qwen2Tokenizer, specials)
    save_tokenizer(folder, tokenizer)
    images = transformers.Qwen2VLImageProcessor(patch_size=2, min_pixels=16, max_pixels=4096)
    images.save_pretrained(folder)
    processor = transformers.Qwen2VLProcessor(
        images, tokenizer, transformers.Qwen2VLVideoProcessor()
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_parameters": rope,
            "bos_token_id": None,
            "eos_token_id": None,
        },
        vision_config={
            "depth": 3,
            "hidden_size": 16,
            "intermediate_size": 20,
            "num_heads": 2,
            "patch_size": 2,
            "window_size": 12,
            "fullatt_block_indexes": [1],
            "out_hidden_size": 32,
        },
        image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>"),
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
    )
    model = randomized(transformers.Qwen2_5_VLForConditionalGeneration(config), folder)
    model.register_forward_pre_hook(with_token_kinds, with_kwargs=True)
    parts = {"scheduler": None, "vae": None, "transformer": None}
    parts |= {"text_encoder": model, "tokenizer": tokenizer}
    pipelines = [
        diffusers.QwenImagePipeline(**parts),
        diffusers.QwenImageEditPipeline(**parts, processor=processor),
        diffusers.QwenImageEditPlusPipeline(**parts, processor=processor),
    ]
    expected = {}
    for inputs, pipeline in enumerate(pipelines):
        start = pipeline.prompt_template_encode.partition("user\n")
        pipeline.prompt_template_encode_start_idx = len(tokenizer.encode("".join(start[:2])))
        pictures = {"image": [picture(size) for size in PICTURES[:inputs]]} if inputs else {}
        for i, prompt in enumerate(PROMPTS[:2]):
            expected[f"{inputs}.{i}"] = pipeline.encode_prompt(prompt, **pictures)[0][0].clone()
    resize = transformers.models.qwen2_vl.image_processing_qwen2_vl.smart_resize
    sizes = [(*size, *resize(*size, max_pixels=3584 * 3584)) for size in SIZES]
    return expected | {"sizes": torch.tensor(sizes).float()}


def with_token_kinds(model: Any, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Pass what diffusers does not. Without it transformers 5 numbers a picture as if text."""
    kinds = (options["input_ids"] == model.config.image_token_id).int()
    return args, options | {"mm_token_type_ids": kinds}


def real_t5(folder: Path) -> None:
    """Add ids.json and expected/model.safetensors to a released T5."""
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    texts = [*tokenizer_cases.test_texts(2000, 20), *list(tokenizer_cases.every_character())[:48]]
    write_ids(folder, tokenizer, texts)
    with torch.no_grad():
        model = transformers.T5EncoderModel.from_pretrained(folder)
        states = t5_states(model, tokenizer, PROMPTS[0], 160)
    (folder / "expected").mkdir()
    safetensors.torch.save_file({"0": states}, folder / "expected" / "model.safetensors")


def main() -> None:
    for make in [t5, clip, qwen]:
        folder = ROOT / make.__name__
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "expected").mkdir(parents=True)
        with torch.no_grad():
            safetensors.torch.save_file(make(folder), folder / "expected" / "model.safetensors")


if __name__ == "__main__":
    main()
