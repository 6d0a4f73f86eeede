"""Writes engine/dialect/testdata/deepseek.json: the prompts that DeepSeek's own builders make.

    deepseek_prompts.py V32 V4_PREVIEW V4

Each argument is the path of a builder, which is in the folder `encoding` of the model's repository:
deepseek-ai/DeepSeek-V3.2, DeepSeek-V4-Flash and DeepSeek-V4-Flash-0731.
"""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Object = dict[str, Any]

OUTPUT = Path(__file__).parents[2] / "engine/dialect/testdata/deepseek.json"
CREDIT = "Written by DeepSeek's encoding_dsv32.py and encoding_dsv4.py (MIT licence)."
CONFIGS = [
    {"model_type": "deepseek_v32"},
    {"model_type": "deepseek_v4"},
    {"model_type": "deepseek_v4", "dspark_block_size": 5},
]
# Our efforts in the words of each builder. V3.2 has none.
EFFORTS = [{}, {"medium": "high", "max": "max"}, {"low": "low", "medium": "high", "max": "max"}]

SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"maximum": 2.0}}}
TOOLS = [
    {"name": "get", "description": 'Finds <a> "café" & more', "parameters": SCHEMA},
    {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}},
]
ARGUMENTS = '{"z":"0<7 \\"é\\"\\n","a":2.0,"items":[1e-7,{"k":"抹\\t"}],"on":true,"none":null}'


def say(role: str, content: str, **more: object) -> Object:
    return {"role": role, "content": content, **more}


def call(number: int, name: str, arguments: str) -> Object:
    return {"id": f"c{number}", "name": name, "arguments": arguments}


def result(number: int) -> Object:
    return say("tool", f"T{number}", tool_call_id=f"c{number}")


SYSTEM, USER = say("system", "S\n"), say("user", " U ")
ANSWER = say("assistant", "A", reasoning_content="R\n")
CALLS = [call(1, "get", ARGUMENTS), call(2, "now", "{}")]
ROUND = [say("assistant", "C", reasoning_content="R1", tool_calls=CALLS), result(1), result(2)]
NEXT_ROUND = [say("assistant", "", tool_calls=[call(3, "get", '{"z":""}')]), result(3)]

CONVERSATIONS: dict[str, Object] = {
    "a question": {"Messages": [USER]},
    "old reasoning": {"Messages": [SYSTEM, USER, ANSWER, USER]},
    "kept reasoning": {"Messages": [USER, ANSWER, USER], "Variables": {"drop_thinking": False}},
    "neighbours of one role": {"Messages": [ANSWER, USER, USER, ANSWER, ANSWER, USER]},
    "a developer": {"Messages": [say("developer", "D"), USER]},
    "tools and a format": {"Messages": [USER], "Tools": TOOLS, "Format": SCHEMA},
    "a format": {"Messages": [SYSTEM, USER], "Format": SCHEMA},
    "an agent": {"Messages": [SYSTEM, USER, ANSWER, USER, *ROUND, *NEXT_ROUND], "Tools": TOOLS},
    "a user after results": {"Messages": [USER, *ROUND, USER], "Tools": TOOLS},
    "calls with no tools": {"Messages": [USER, *ROUND, *NEXT_ROUND]},
    "results out of order": {"Messages": [USER, ROUND[0], result(2), result(1)]},
    "a begun answer": {"Messages": [USER, say("assistant", "A")], "Continue": True},
    **{f"{e} effort": {"Messages": [SYSTEM, USER], "Effort": e} for e in ["low", "medium", "max"]},
}


def builder_messages(conversation: Object, sorts: bool) -> list[Object]:
    """Reshapes as exoc does for any model, and gives tools and format to the system message."""
    messages = [dict(message) for message in conversation["Messages"]]
    if not sorts:  # V3.2's builder goes by position
        places = [i for i, message in enumerate(messages) if message["role"] == "tool"]
        results = sorted((messages[i] for i in places), key=lambda m: m["tool_call_id"])
        for i, message in zip(places, results, strict=True):
            messages[i] = message
    if messages[0]["role"] == "developer":
        messages[0]["role"] = "system"
    if messages[0]["role"] != "system" and conversation.keys() & {"Tools", "Format"}:
        messages.insert(0, say("system", ""))
    messages[0] |= {
        "tools": [{"function": tool} for tool in conversation.get("Tools", [])],
        "response_format": conversation.get("Format"),
    }
    for message in messages:
        message["tool_calls"] = [
            {"id": c["id"], "function": c} for c in message.get("tool_calls", [])
        ]
        message["reasoning"] = message.get("reasoning_content")  # as vLLM's copies name it
    return messages


def prompt(encode: Callable[..., str], model: int, conversation: Object, mode: str) -> str:
    messages = builder_messages(conversation, sorts=model > 0)
    settings = dict(conversation.get("Variables", {}))
    if effort := EFFORTS[model].get(conversation.get("Effort", "")):
        settings["reasoning_effort"] = effort
    if not conversation.get("Continue"):
        return encode(messages, mode, **settings)
    messages[-1] |= {"reasoning": "\0", "reasoning_content": "\0"}  # V3.2's insists on some
    return encode(messages, mode).replace("\0", "").removesuffix("<｜end▁of▁sentence｜>")


def main() -> None:
    models = []
    for model, (config, path) in enumerate(zip(CONFIGS, sys.argv[1:], strict=True)):
        encode = runpy.run_path(path)["encode_messages"]
        prompts = {
            name: {mode: prompt(encode, model, c, mode) for mode in ("thinking", "chat")}
            for name, c in CONVERSATIONS.items()
        }
        models.append({"config": config, "prompts": prompts})
    cases = {"credit": CREDIT, "conversations": CONVERSATIONS, "models": models}
    OUTPUT.write_text(json.dumps(cases, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    main()
