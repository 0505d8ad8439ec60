"""Pinned claims: regression cases with an expected label. `pins.json` is user data, so its format is versioned."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..data.text_io import read_text
from ..deduplication import compute_duplicate_key
from ..errors import InputError
from ..file_io import create_file_lock, write_text_atomically
from ..records import Claim, Passage

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Pin:
    text: str
    label: str
    passages: tuple[str, ...] = ()  # evidence texts; if empty, evidence is retrieved


_PIN_LIST_ADAPTER = TypeAdapter(list[Pin])


class PinStore:
    """Reads and updates `pins.json` in a work directory."""

    def __init__(self, workdir: Path) -> None:
        self.path = workdir / "pins.json"

    def read_pins(self) -> list[Pin]:
        """Return the stored pins. The file may have been edited by hand and saved in any supported text encoding."""
        if not self.path.exists():
            return []
        text = read_text(self.path)
        try:
            content = json.loads(text)
            if content["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format {content['format']}, but this version of claimsift supports formats up "
                    f"to {FORMAT_VERSION}. Upgrade claimsift."
                )
            return _PIN_LIST_ADAPTER.validate_python(content["pins"])
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"Cannot parse {self.path}: {_describe_parse_error(error)}. Correct the file or remove it."
            ) from error

    def read_claims(self) -> list[Claim]:
        """Return the stored pins as labelled claims with the ids `pin-1`, `pin-2` and so on."""
        return [
            Claim(f"pin-{number}", pin.text, pin.label, passages=Passage.from_texts(pin.passages))
            for number, pin in enumerate(self.read_pins(), 1)
        ]

    def replace_pin(self, claim_text: str, new_pin: Pin | None) -> None:
        """Remove every pin that is a duplicate of `claim_text`, then append `new_pin` unless it is None."""
        with create_file_lock(self.path):
            pins = [
                pin for pin in self.read_pins() if compute_duplicate_key(pin.text) != compute_duplicate_key(claim_text)
            ]
            if new_pin is not None:
                pins.append(new_pin)
            content = {"format": FORMAT_VERSION, "pins": _PIN_LIST_ADAPTER.dump_python(pins, mode="json")}
            write_text_atomically(self.path, json.dumps(content, indent=2))


def _describe_parse_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        location = ".".join(map(str, ("pins", *detail["loc"])))
        return f"{location}: {detail['msg']}"
    if isinstance(error, json.JSONDecodeError):
        return str(error)
    return 'expected an object with an integer "format" and a list "pins"'
