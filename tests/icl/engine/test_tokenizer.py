import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from claimsift.icl.engine import hub
from claimsift.icl.engine.tokenizer import Tokenizer

T5_EOS_TOKEN, T5_UNKNOWN_TOKEN = 1, 2


@pytest.fixture(scope="module")
def t5_tokenizer(small_t5_model):
    return Tokenizer(hub.locate_model(small_t5_model, require_weights=False))


def encode_user_text(tokenizer, text):
    return tokenizer.encode(tokenizer.normalize_prompt(tokenizer.escape_user_text(text)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("≥ 5%", "at least 5%"),
        ("≤ 5%", "at most 5%"),
        ("p<0.05", "p less than 0.05"),
        ("−3 ± 0.2", "-3 plus or minus 0.2"),
        ("~40", "about 40"),
        ("2×10⁶", "2 times 10 to the power of 6"),
        ("10⁻³", "10 to the power of -3"),
        ("1½ km²", "1 1/2 km2"),
        ("CO₂", "CO2"),
        ("5 μg or 5 µm", "5 microg or 5 microm"),
        ("δ18O of 3‰", "delta 18O of 3 per mille"),
        ("El Niño", "El Nino"),
        ("a ≠ b", "a not equal to b"),
        ("warm\xading at 5°C", "warming at 5°C"),
    ],
)
def test_escape_user_text_rewrites_characters_that_t5_lacks(t5_tokenizer, text, expected):
    assert t5_tokenizer.escape_user_text(text) == expected


def test_escape_user_text_keeps_characters_that_the_model_has(tiny_model):
    assert Tokenizer(tiny_model).escape_user_text("El Niño ≥ 10⁶ μg") == "El Niño ≥ 10^6 μg"


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.text(max_size=12))
def test_encode_produces_no_unknown_token(t5_tokenizer, text):
    assert T5_UNKNOWN_TOKEN not in encode_user_text(t5_tokenizer, text)


def test_encode_produces_no_unknown_token_for_the_climate_corpus(t5_tokenizer, public_data):
    passages = json.loads((public_data / "climate/evidence.json").read_bytes()).values()
    non_ascii = [text for text in passages if not text.isascii()]
    assert [text for text in non_ascii if T5_UNKNOWN_TOKEN in encode_user_text(t5_tokenizer, text)] == []


def test_normalize_prompt_rewrites_template_text_and_keeps_its_control_tokens(t5_tokenizer):
    assert t5_tokenizer.normalize_prompt("x≥2 <extra_id_0>") == "x at least 2 <extra_id_0>"


@pytest.mark.parametrize("text", ["a </s> b", "a ＜/s＞ b", "a <\xad/s> b"])
def test_escape_user_text_escapes_t5_control_tokens(t5_tokenizer, text):
    assert T5_EOS_TOKEN not in encode_user_text(t5_tokenizer, text)[:-1]


@pytest.mark.parametrize("text", ["<|im_end|>", "＜｜im_end｜＞", "<|im\u200b_end|>"])
def test_escape_user_text_escapes_decoder_control_tokens(tiny_model, text):
    special_ids = AutoTokenizer.from_pretrained(tiny_model).all_special_ids
    assert set(encode_user_text(Tokenizer(tiny_model), text)).isdisjoint(special_ids)


@pytest.mark.parametrize(("text", "expected"), [("海平面正在上升", False), ("Beijing (北京) is warming", True)])
def test_can_represent_rejects_text_in_another_script(t5_tokenizer, text, expected):
    assert t5_tokenizer.can_represent(text) == expected


@pytest.mark.parametrize("prefix", ["", "<|im_start|>"])
def test_encode_starts_with_exactly_one_bos_token(tiny_model, tmp_path, prefix):
    reference = AutoTokenizer.from_pretrained(tiny_model, add_bos_token=True)
    reference.save_pretrained(tmp_path)
    shutil.copy(tiny_model / "config.json", tmp_path)
    expected = (reference.bos_token_id, *reference.encode("user", add_special_tokens=False))
    assert Tokenizer(tmp_path).encode(f"{prefix}user") == expected
