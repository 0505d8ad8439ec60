"""Prompt templates: a TOML header between `+++` lines, then a body in sandboxed, strict Jinja."""

import re
import tomllib
import traceback
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import jinja2
import tomli_w
from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..config import MAX_SETTINGS_BYTES, format_validation_error
from ..data.keyword_extraction import extract_keywords, extract_subject
from ..data.labels import STANCES, match_label
from ..data.text_io import read_text
from ..errors import InputError
from ..file_io import write_text_atomically

VARIABLES = {
    "claim": "The claim's text.",
    "evidence": 'Passage texts, best first. With per = "passage", exactly one.',
    "examples": "Demonstrations that every claim shares. Put them first: a shared prefix is computed once.",
    "demonstrations": "Demonstrations selected for this claim, most similar last.",
    "words": "The label word of each label.",
    "language": "The language setting: english or spanish.",
}
DEMONSTRATION_FIELDS = {
    "claim": "The demonstration's text.",
    "label": "Its label.",
    "word": "Its label word.",
    "evidence": "The texts of its gold passages, most similar first; may be empty.",
}
_HEADER_PATTERN = re.compile(r"\s*\+\+\+[ \t]*\n(.*?)^\+\+\+[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_JINJA.filters |= {"keywords": extract_keywords, "subject": extract_subject}


class RelevancePrompt(BaseModel):
    """A `[[relevance]]` entry: asks whether `passage` is about `claim`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prompt: str
    yes: list[str] = Field(min_length=1)
    no: list[str] = Field(min_length=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)  # The probability at which the answer counts as yes.
    pull_to_mean: float = Field(default=0, ge=0, le=1)  # Shrinkage towards the mean over the claim's passages.


class AuxiliaryPrompt(BaseModel):
    """A `[[questions]]` entry: replaces the prompt's last line, so that a decoder reuses the prefix before it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    prompt: str = Field(min_length=1)
    yes: list[str] = Field(default=["Yes"], min_length=1)
    no: list[str] = Field(default=["No"], min_length=1)


class TemplateHeader(BaseModel):
    """The keys of a template's header. docs/templates.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    description: str = ""
    model: str | None = None
    format: Literal["plain", "chat"] = "plain"
    per: Literal["claim", "passage"] = "claim"
    passages: int | None = Field(default=None, ge=1)
    demonstrations: int = Field(default=2, ge=0, le=100)
    min_closeness: float = Field(default=0, ge=0, le=1)
    system: str | None = None
    reply: str = ""
    rerank: bool = False
    words: dict[str, str] | None = None
    extra_words: list[str] = []
    blank: str | None = None
    relevance: list[RelevancePrompt] = []
    questions: list[AuxiliaryPrompt] = []


class Template:
    """A parsed and validated template file. An invalid one raises `InputError` before any model is loaded."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.stem
        self.source = read_text(path, MAX_SETTINGS_BYTES).replace("\r\n", "\n")
        match = _HEADER_PATTERN.match(self.source)
        if not match:
            raise self.build_error(
                "expected a TOML header between two +++ lines. Start from `claimsift template copy`."
            )
        self._header_line_count = match[0].count("\n")
        # Leading newlines make TOML's line numbers those of the file.
        self.header = self._parse_header("\n" * self.source[: match.start(1)].count("\n") + match[1])
        self._body = self.source[match.end() :]
        self.variables = self._compile_body()
        self._validate_header()
        self._validate_rendering()

    @property
    def has_zero_shot_prompts(self) -> bool:
        return bool(self.header.relevance) or self.header.blank is not None

    def get_label_words(self, labels: Sequence[str]) -> dict[str, str]:
        """Return the word of each answer name. A name that is a spelling of one of `labels` becomes that label."""
        if self.header.words is None:
            return {label: label.replace("_", " ").lower() for label in labels}
        return {match_label(name, labels) or name: word.strip() for name, word in self.header.words.items()}

    def replace_label_words(self, words: Mapping[str, str]) -> str:
        """Return the template's source with `words` as its `[words]` table."""
        header = self.header.model_dump(exclude_defaults=True) | {"words": dict(words)}
        return f"+++\n{tomli_w.dumps(header, multiline_strings=True)}+++\n{self._body}"

    def render(self, **variables: Any) -> str:
        try:
            return _compile_source(self._body).render(variables).strip()
        except Exception as error:  # A Jinja expression can raise any exception.
            frames = traceback.extract_tb(error.__traceback__)
            line_numbers = [frame.lineno or 1 for frame in frames if frame.filename == "<template>"] or [1]
            raise self.build_error(
                f"{error}. A demonstration has the fields {', '.join(DEMONSTRATION_FIELDS)}; "
                "`claimsift template preview` lists the variables.",
                self._header_line_count + line_numbers[-1],
            ) from None

    def render_relevance_prompt(self, prompt: RelevancePrompt, claim: str, passage: str) -> str:
        try:
            return _compile_source(prompt.prompt).render(claim=claim, passage=passage).strip()
        except Exception as error:
            message = f"a relevance prompt failed: {error}. Its variables are claim and passage."
            raise self.build_error(message, key="prompt") from None

    def build_error(self, message: str, line_number: int = 1, *, key: str | None = None) -> InputError:
        """Return an error located at `line_number`, or at the line where the header sets `key`."""
        if key is not None:
            match = re.search(rf"""^[ \t]*["'\[]*{re.escape(key)}\b""", self.source, re.MULTILINE | re.IGNORECASE)
            line_number = self.source[: match.start()].count("\n") + 1 if match else 1
        return InputError(f"{self.path}, line {line_number}: {message}")

    def _parse_header(self, text: str) -> TemplateHeader:
        try:
            return TemplateHeader(**tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            match = re.search(r"line (\d+)", str(error))
            message = f'the header is not valid TOML: {error}. Quote each string, as in format = "plain".'
            raise self.build_error(message, int(match[1]) if match else self._header_line_count) from None
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][-1])
            raise self.build_error(format_validation_error(error, TemplateHeader), key=key) from None

    def _compile_body(self) -> set[str]:
        """Compile the body, and return the variables that it uses."""
        try:
            tree = _JINJA.parse(self._body)
            _compile_source(self._body)
            variables = meta.find_undeclared_variables(tree)
        except TemplateSyntaxError as error:
            raise self.build_error(f"invalid Jinja: {error.message}", self._header_line_count + error.lineno) from None
        for node in tree.find_all(nodes.Name):
            if node.name in variables - VARIABLES.keys():
                message = f"there is no variable {node.name!r}. Use {', '.join(VARIABLES)}."
                raise self.build_error(message, self._header_line_count + node.lineno)
        if "claim" not in variables:
            raise self.build_error("the body does not use the claim. Add {{ claim }}.", self._header_line_count + 1)
        return variables

    def _validate_header(self) -> None:
        header = self.header
        if header.words is not None:
            self._validate_label_words(header.words)
        if not all(word.strip() for word in header.extra_words):
            raise self.build_error("extra_words contains an empty word. Remove it.", key="extra_words")
        names = list(header.words or ())
        if self.has_zero_shot_prompts and not all(match_label(stance, names) for stance in STANCES):
            raise self.build_error(f"blank and [[relevance]] require [words] for {', '.join(STANCES)}.", key="words")
        if header.rerank and not (names and header.per == "passage" and "evidence" in self.variables):
            raise self.build_error('rerank = true requires [words], per = "passage" and {{ evidence }}.', key="rerank")
        if header.questions and "{{" in self.source.strip().rpartition("\n")[2]:
            message = "[[questions]] replace the last line, so that line must be plain text, such as Answer:"
            raise self.build_error(message, key="questions")

    def _validate_label_words(self, words: Mapping[str, str]) -> None:
        if len(words) < 2:
            raise self.build_error("[words] needs a word for at least two labels.", key="words")
        names_by_word: dict[str, str] = {}
        for name, word in words.items():
            if not word.strip():
                raise self.build_error(f"{name} has an empty label word. Give it one.", key=name)
            if duplicate := match_label(name, list(names_by_word.values())):
                raise self.build_error(f"{duplicate} and {name} are the same label. Keep one of them.", key=name)
            if duplicate := names_by_word.get(word.strip()):
                message = f"{duplicate} and {name} are ambiguous: both are {word!r}. Give each its own word."
                raise self.build_error(message, key=name)
            names_by_word[word.strip()] = name

    def _validate_rendering(self) -> None:
        for prompt in self.header.relevance:
            self.render_relevance_prompt(prompt, "claim", "passage")
        if self.header.words is None:  # The body may refer to labels that only a run defines.
            return
        words = self.get_label_words(())
        examples = [{"claim": "", "label": name, "word": word, "evidence": [""] * 5} for name, word in words.items()]
        examples *= 50
        self.render(
            claim="", language="english", evidence=[""] * 20, examples=examples, demonstrations=examples, words=words
        )


@lru_cache(maxsize=64)
def _compile_source(source: str) -> jinja2.Template:
    return _JINJA.from_string(source)


def list_bundled_templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("claimsift.prompts"))).glob("*.jinja"))}


def load_templates(setting: str) -> list[Template]:
    """Load the templates of a `template` setting, such as `stance`, `mine.jinja` or `stance+mine.jinja`."""
    bundled, templates = list_bundled_templates(), []
    for name in [setting] if Path(setting).is_file() else setting.split("+"):
        path = bundled.get(name, Path(name).expanduser())
        if not path.is_file():
            raise InputError(f"template={name!r} is neither a file nor a bundled template: {', '.join(bundled)}.")
        templates.append(Template(path))
    return templates


def copy_template(name: str, destination: Path | None) -> Path:
    """Copy a template to `destination`, a file or directory, without overwriting. Return the new path."""
    template = load_templates(name)[0]
    file_name = f"my-{template.name}.jinja"
    path = destination or Path(file_name)
    if path.is_dir():
        path /= file_name
    if path.exists():
        raise InputError(f"{path} already exists and may contain your edits. Choose another file name.")
    write_text_atomically(path, template.source)
    return path
