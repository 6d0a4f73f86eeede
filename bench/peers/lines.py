"""The lines of the table that compare.py prints, and the files that they run."""

import sys
from dataclasses import dataclass
from pathlib import Path

import llama_cpp

REAL_TITLES = {"1.7b": "SmolLM2-1.7B", "135m": "SmolLM2-135M"}
DENSE_TITLES = {"1b": "1B shape", "1b-4": "1B shape, 4 layers", "8b": "8B shape"}
EXPERT_TITLES = {
    "qwen3-30b-a3b": "Qwen3-30B-A3B shape, 4 layers",
    "gpt-oss-20b": "GPT-OSS-20B shape, 4 layers",
    "qwen3.5-35b-a3b": "Qwen3.5-35B-A3B shape, 4 layers",
    "kimi-k2": "Kimi K2 shape, 2 layers",
}
TITLES = DENSE_TITLES | REAL_TITLES | EXPERT_TITLES
LONG = 8192


@dataclass(frozen=True)
class Line:
    model: str
    format: str
    work: str
    tokens: int
    depth: int = 0
    batch: int = 1
    avx2: bool = False

    @property
    def long(self) -> bool:
        return max(self.tokens, self.depth) >= LONG

    @property
    def name(self) -> str:
        parts = [self.model, self.format, self.work]
        parts += [f"{max(self.tokens, self.depth) // 1024}k"] if self.long else []
        parts += [f"x{self.batch}"] if self.batch > 1 else []
        parts += ["avx2"] if self.avx2 else []
        return "-".join(parts)

    @property
    def title(self) -> str:
        text = f"{TITLES[self.model]}, {self.format.upper()}, {self.work}"
        text += f" of {self.tokens:,} tokens" if self.work == "prefill" else ""
        text += f" at depth {self.depth:,}" if self.depth else ""
        text += f" of {self.batch} sequences" if self.batch > 1 else ""
        return text + (", AVX2 alone" if self.avx2 else "")

    def file(self, models: Path) -> Path:
        if self.model in EXPERT_TITLES:
            return models / "experts" / f"{self.model}-{self.format}.gguf"
        return models / self.model / f"{self.format}.gguf"


def prefill_and_decode(
    model: str, format: str, decoded: int = 64, *, avx2: bool = False
) -> list[Line]:
    return [
        Line(model, format, "prefill", 512, avx2=avx2),
        Line(model, format, "decode", decoded, avx2=avx2),
    ]


DEFAULT = [line for kind in ("q4_0", "q4_k_m", "q8_0") for line in prefill_and_decode("1b", kind)]
FORMATS = ["q2_k", "q3_k", "q4_1", "iq4_nl", "iq4_xs", "q5_0", "q5_1", "q5_k", "q6_k", "f16"]
ALL = [
    *DEFAULT,
    *(Line("1b", "q4_0", "decode", 32, batch=batch) for batch in (2, 4, 8, 16, 32)),
    Line("1b", "q4_0", "prefill", LONG),
    Line("1b", "q4_0", "decode", 64, depth=LONG),
    Line("1b-4", "q4_0", "decode", 64, depth=4 * LONG),
    *prefill_and_decode("1b", "q4_0", avx2=True),
    *(line for kind in FORMATS for line in prefill_and_decode("1b-4", kind, 128)),
    *prefill_and_decode("8b", "q4_0", 16),
    *prefill_and_decode("1.7b", "q4_0"),
    *prefill_and_decode("1.7b", "bf16", 32),
    *prefill_and_decode("135m", "q4_0", 128),
]
EXPERTS = [
    *prefill_and_decode("qwen3-30b-a3b", "q4_0", 128),
    *prefill_and_decode("gpt-oss-20b", "mxfp4"),
    *prefill_and_decode("qwen3.5-35b-a3b", "q4_0", 128),
    *prefill_and_decode("kimi-k2", "q4_0"),
]


def prepare(lines: list[Line], models: Path) -> None:
    """Make the shapes' files if they are needed. Real models must be there already."""
    here = Path(__file__).parent
    for line in lines:
        file = line.file(models)
        if file.exists():
            continue
        if line.model in REAL_TITLES:
            script = f"testdata/scripts/real_models.py {models} --large"
            sys.exit(f"{file} is missing; make it with {script}")
        print(f"making {file}", file=sys.stderr)
        if line.model in EXPERT_TITLES:
            llama_cpp.run(sys.executable, here / "expert_shapes.py", models, file.stem)
        elif line.model == "8b":
            llama_cpp.run(sys.executable, here / "shape_8b.py", file)
        else:
            formats = {other.format for other in lines if other.model == line.model}
            layers = ["--layers", "4"] if line.model == "1b-4" else []
            llama_cpp.run(sys.executable, here / "shapes.py", file.parent, *formats, *layers)
