"""Reads a dataset's conversations, and writes them out through the model's chat template."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from perfsuite.sdk import CaseError, import_library
from perfsuite.workloads import hub

Messages = list[dict[str, Any]]

_KEYS = ("messages", "conversations", "conversation")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
# transformers marks what a model is trained on with these tags, which write nothing.
_TRAINING_TAGS = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
# A template may write today's date, and both sides of a comparison must get the same prompt.
_DATE = datetime(2025, 1, 1)


def messages_in(sample: Any) -> Messages | None:
    """Give a conversation up to its last question, or None if the sample is no conversation."""
    if isinstance(sample, dict):
        sample = next((sample[key] for key in _KEYS if sample.get(key)), None)
        if isinstance(sample, str):  # as in a table's cell
            try:
                sample = json.loads(sample)
            except ValueError:
                raise ValueError("its messages are not a list in JSON") from None
    if not isinstance(sample, list):
        return None
    messages = list(map(_message, sample))
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(each["content"].strip() for each in messages):
        raise ValueError("its conversation has nothing to be answered")
    return messages


def _message(written: Any) -> dict[str, Any]:
    if isinstance(written, dict) and "from" in written:
        role = _SHAREGPT_ROLES.get(str(written["from"]), written["from"])
        written = {"role": role, "content": written.get("value")}
    if not (isinstance(written, dict) and isinstance(written.get("role"), str)):
        raise ValueError('each message needs a "role" and a "content", or a "from" and a "value"')
    content = written.get("content") or ""
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "".join(str(part["text"]) for part in content)
    if not isinstance(content, str):
        raise ValueError("one of its messages holds something other than text")
    return {**written, "content": content}


def numbered(messages: Messages, number: str) -> Messages:
    first, *rest = messages
    return [{**first, "content": number + first["content"]}, *rest]


def joined(messages: Messages) -> str:
    return "\n".join(each["content"] for each in messages)


def chat_template(folder: Path) -> Callable[[Messages], str] | None:
    """Give what transformers' `apply_chat_template` is, which a server's client need not have."""
    file = folder / "tokenizer_config.json"
    config = hub.read_json(file) if file.is_file() else {}
    source = config.get("chat_template")
    if (own_file := folder / "chat_template.jinja").is_file():
        source = own_file.read_text(encoding="utf-8")
    elif isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    if not source:
        return None
    jinja2 = import_library("jinja2", extra="server", error=CaseError)
    # A template comes with a download, so it must not reach beyond the messages.
    environment = import_library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **how: json.dumps(
        value, **{"ensure_ascii": False, **how}
    )
    environment.globals |= {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
    environment.globals |= {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    source = _TRAINING_TAGS.sub(
        lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if 1'}{tag[3]}", source
    )
    try:
        template = environment.from_string(source)
    except jinja2.TemplateError as error:
        raise CaseError(f"the chat template in {folder} cannot be read: {error}") from error

    def write_out(messages: Messages) -> str:
        try:
            return str(template.render(messages=messages, tools=None, add_generation_prompt=True))
        except (jinja2.TemplateError, TypeError) as error:
            _refuse(error)

    return write_out


def _refuse(why: object) -> NoReturn:
    raise ValueError(f"the model's chat template refuses it: {why}")
