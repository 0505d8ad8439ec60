import json

import pytest

from claimsift import InputError
from claimsift.store.pins import Pin, PinStore

CLAIM_TEXT = "The café’s roof reached 40 °C."


@pytest.fixture
def pin_store(tmp_path):
    return PinStore(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_read_pins_detects_encoding(pin_store, encoding):
    content = {"format": 1, "pins": [{"text": CLAIM_TEXT, "label": "SUPPORTS"}]}
    pin_store.path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    assert pin_store.read_pins() == [Pin(CLAIM_TEXT, "SUPPORTS")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('{"format": 1, "pins": [', "line 1 column 24"),
        ("[]", 'an integer "format"'),
        ('{"format": 1, "pins": [{"text": "Ice melts."}]}', "pins.0.label: Field required"),
        ('{"format": 2, "pins": []}', "has format 2"),
    ],
)
def test_read_pins_rejects_invalid_content(pin_store, content, expected_message):
    pin_store.path.write_text(content)
    with pytest.raises(InputError, match=expected_message):
        pin_store.read_pins()


def test_replace_pin_removes_duplicate_claim(pin_store):
    pin_store.replace_pin("Ice melts.", Pin("Ice melts.", "REFUTES"))
    pin_store.replace_pin("ice melts", Pin("ice melts", "SUPPORTS"))
    assert pin_store.read_pins() == [Pin("ice melts", "SUPPORTS")]
