"""Chat templates: how a model expects a conversation to be written out."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import Any, NoReturn

from rlx_studio.errors import StudioError
from rlx_studio.files import read_text
from rlx_studio.limits import TEMPLATE_STEPS
from rlx_studio.models.files.config import Config
from rlx_studio.models.files.repository import Repository

_TEMPLATE = "chat_template.jinja"
_TOKENIZER = "tokenizer_config.json"


@dataclass(frozen=True)
class ChatTemplate:
    text: str
    special_tokens: Mapping[str, str]
    """By the names that a template uses, such as `bos_token`."""
    origin: str
    """How messages name the template."""

    @classmethod
    def find(cls, repository: Repository) -> "ChatTemplate | None":
        """The template in its own file, or else the one in the tokenizer's config."""
        file = repository.fetch_optional(_TOKENIZER)
        config = Config.read(file) if file else Config({}, _TOKENIZER)
        tokens = {
            key: token
            for key, value in config.values.items()
            if key.endswith("_token")
            and isinstance(token := value.get("content") if isinstance(value, dict) else value, str)
        }
        if own := repository.fetch_optional(_TEMPLATE):
            return cls(read_text(own), tokens, str(own))
        if "chat_template" not in config:
            return None
        return cls(_default_template(config), tokens, f"{config.origin}: chat_template")

    def render(self, prompt: str) -> str:
        """One turn of the user's, and the start of the reply, with all their special tokens."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _marks()]
        )
        sandbox.filters["tojson"] = _to_json
        try:
            template = sandbox.from_string(self.text)
            with _counting_steps():
                return template.render(
                    self.special_tokens,
                    messages=[{"role": "user", "content": prompt}],
                    add_generation_prompt=True,
                    tools=None,
                    documents=None,
                    raise_exception=_raise,
                    strftime_now=datetime.now().strftime,
                )
        except Exception as error:  # A template is a program, and can fail in any way.
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise StudioError(f"{self.origin}{line}: the chat template failed: {error}") from None


@contextmanager
def _counting_steps() -> Iterator[None]:
    """The sandbox keeps a template from files and from Python, but lets it loop for hours."""
    steps, outer = count(), sys.gettrace()

    def step(*_: object) -> Any:
        TEMPLATE_STEPS.check(next(steps), "it")
        return step

    sys.settrace(step)
    try:
        yield
    finally:
        sys.settrace(outer)


def _default_template(config: Config) -> str:
    """The only template, or that named `default` in a list of them."""
    found = config.values["chat_template"]
    if isinstance(found, list):
        named = config.items("chat_template", dict)
        found = next((x.get("template") for x in named if x.get("name") == "default"), None)
    if not isinstance(found, str):
        raise StudioError(f"{config.origin}: chat_template is not text, and has no default entry")
    return found


def _marks() -> Any:
    """`{% generation %}` marks the assistant's words for training, and changes no text."""
    from jinja2.ext import Extension
    from jinja2.nodes import Node
    from jinja2.parser import Parser

    class Generation(Extension):
        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Parser) -> list[Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    return Generation


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)
