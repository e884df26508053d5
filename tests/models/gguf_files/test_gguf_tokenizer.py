"""Tokenizers from metadata. The expected pieces are what llama.cpp's `llama-tokenize` gave.

The exception is the last word under `tekken` and `gpt-4o`. Those models' own patterns keep a vowel
sign with its letter, and llama.cpp's approximation of them does not.
"""

import gguf
import pytest
from gguf import TokenType
from gguf.vocab import bytes_to_unicode

from rlx_studio import StudioError
from rlx_studio.models.readers.gguf.header import read_header
from rlx_studio.models.readers.gguf.tokenizer import Vocabulary

TEXT = "I'LL go HiThere 12345.Net a/b?\n/  x日本 कि"

SPLITS = {
    "gpt-2": "I|'|LL| go| HiThere| 12345|.|Net| a|/|b|?|\n|/| | x日本| क|ि",
    "smollm": "I|'|LL| go| HiThere| |1|2|3|4|5|.|Net| a|/|b|?|\n|/| | x日本| क|ि",
    "llama-bpe": "<s>|I|'LL| go| HiThere| |123|45|.Net| a|/b|?\n|/| | x日本| क|ि",
    "dbrx": "I|'LL| go| HiThere| |123|45|.Net| a|/b|?\n|/| | x日本| क|ि",
    "smaug-bpe": "I|'LL| go| HiThere| |123|45|.Net| a|/b|?\n|/| | x日本| क|ि",
    "qwen2": "I|'LL| go| HiThere| |1|2|3|4|5|.Net| a|/b|?\n|/| | x日本| क|ि",
    "deepseek-r1-qwen": "I|'LL| go| HiThere| |1|2|3|4|5|.Net| a|/b|?\n|/| | x日本| क|ि",
    "qwen35": "I|'LL| go| HiThere| |1|2|3|4|5|.Net| a|/b|?\n|/| | x日本| कि",
    "tekken": "<s>|I|'LL| go| Hi|There| |1|2|3|4|5|.Net| a|/b|?\n/| | x日本| कि",
    "gpt-4o": "I'LL| go| Hi|There| |123|45|.Net| a|/b|?\n/| | x日本| कि",
    "deepseek-v3": "I|'LL| go| HiThere| |123|45|.Net| a|/b|?\n|/| | x|日本| कि",
}


def write(file, **fields):
    writer = gguf.GGUFWriter(file, "llama")
    for field, value in fields.items():
        getattr(writer, f"add_{field}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return Vocabulary(read_header(file).metadata)


def byte_level(file, pre, **fields):
    """Every run of the text's bytes is a token, so each piece of a split merges into one."""
    letters = bytes_to_unicode()
    text = "".join(letters[byte] for byte in TEXT.encode())
    runs = {text[start:end] for end in range(len(text) + 1) for start in range(end)}
    words = sorted(runs | set(letters.values()))
    defaults = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": pre,
        "token_list": ["<s>", "</s>", "<|im_end|>", "<think>", *words],
        "token_types": [TokenType.CONTROL] * 3 + [TokenType.USER_DEFINED] + [1] * len(words),
        "token_merges": [f"{x[:cut]} {x[cut:]}" for x in words for cut in range(1, len(x))],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    return write(file, **defaults | fields)


def sentence_piece(file, **fields):
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -1, "▁a": -2, "▁abc": -4}
    return write(
        file,
        tokenizer_model="llama",
        token_list=["<unk>", "<s>", "</s>", *(f"<0x{x:02X}>" for x in range(256)), *pieces],
        token_scores=[0.0] * 259 + [float(score) for score in pieces.values()],
        token_types=[2, 3, 3] + [TokenType.BYTE] * 256 + [1] * len(pieces),
        unk_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        **fields,
    )


@pytest.mark.parametrize("pre", SPLITS)
def test_each_pre_tokenizer_cuts_text_as_llama_cpp_does(tmp_path, pre):
    tokenizer = byte_level(tmp_path / "a.gguf", pre).tokenizer()
    ids = tokenizer.encode(TEXT).ids
    assert "|".join(tokenizer.decode([token], False) for token in ids) == SPLITS[pre]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "<s> ▁abc ▁ c ab ▁ <0xC3> <0xA9> </s> ▁a b"),
        (
            {"add_space_prefix": False, "add_bos_token": False},
            "a bc ▁ c ab ▁ <0xC3> <0xA9> </s> ab",
        ),
    ],
)
def test_sentence_piece_merges_by_score_and_falls_back_to_bytes(tmp_path, fields, expected):
    tokenizer = sentence_piece(tmp_path / "a.gguf", **fields).tokenizer()
    assert " ".join(map(tokenizer.id_to_token, tokenizer.encode("abc cab é</s>ab").ids)) == expected
    assert tokenizer.decode(tokenizer.encode("abc  é\n").ids) == "abc  é\n"


def test_control_tokens_are_matched_whole_and_hidden_when_decoded(tmp_path):
    vocabulary = byte_level(tmp_path / "a.gguf", "qwen2", add_bos_token=True, add_eos_token=True)
    tokenizer = vocabulary.tokenizer()
    assert tokenizer.encode("<think><|im_end|>").ids == [0, 3, 2, 1]
    assert tokenizer.decode([0, 3, 2, 1]) == "<think>"
    assert vocabulary.stop_tokens() == {1, 2}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tokenizer_pre": "falcon"}, 'tokenizer.ggml.pre is "falcon", but Studio supports gpt-2'),
        ({"tokenizer_model": "t5"}, 'tokenizer.ggml.model is "t5", but Studio supports gpt2'),
        ({"token_types": [1, 1]}, "tokenizer.ggml.token_type has 2 items for"),
        ({"bos_token_id": 10**6}, "bos_token_id is 1000000, but there are"),
        ({"token_merges": ["no such"]}, "cannot read the tokenizer in"),
    ],
)
def test_a_tokenizer_that_cannot_be_built_is_refused_by_name(tmp_path, fields, message):
    with pytest.raises(StudioError, match=message):
        byte_level(tmp_path / "a.gguf", "gpt-2", **fields).tokenizer()


@pytest.mark.parametrize(
    ("name", "turn"),
    [
        ("Phi-3-mini-4k-instruct", [266, 264, 267, 268]),
        ("Phi3", [266, 264, 267, 268]),
        ("LLaMA", [266, 259, 13, 262, 267, 259, 13, 268, 259, 13]),
    ],
)
def test_phi3_drops_the_space_after_special_tokens(tmp_path, name, turn):
    """The ids are those of llama.cpp's `llama-tokenize`."""
    plain = ["▁", "H", "i", "Hi", "▁H", "▁Hi"]
    special = ["<|endoftext|>", "<|user|>", "<|end|>", "<|assistant|>"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{x:02X}>" for x in range(256)), *plain, *special]
    tokenizer = write(
        tmp_path / "a.gguf",
        name=name,
        tokenizer_model="llama",
        token_list=tokens,
        token_scores=[-float(index) for index in range(len(tokens))],
        token_types=[2, 3, 3] + [TokenType.BYTE] * 256 + [1] * 6 + [3] * 4,
    ).tokenizer()
    assert tokenizer.encode("<|user|>\nHi<|end|>\n<|assistant|>\n").ids == turn
    assert tokenizer.encode("<|endoftext|>\nHi").ids == [265, 259, 13, 262]
    assert tokenizer.encode("<|user|>\xa0Hi").ids == [266, 259, 197, 163, 262]
