import msgspec
import pytest

from recrep import RecrepError
from recrep.config.schema import TokensConfig
from recrep.data.tokens import BLANK, UNKNOWN, Tokenizer, build_tokenizer

TRANSCRIPTS = [line.split() for line in ("tʷo kʰã 'a ˧˥", "<noise> Two two [laugh]", "kʰã <unk> tʷo")]


@pytest.mark.parametrize("unit", ["char", "word", "phone", "sentencepiece"])
def test_transcripts_survive_a_round_trip(unit):
    built = build_tokenizer(TokensConfig(unit=unit, vocab_size=25), TRANSCRIPTS, {})
    tokenizer = msgspec.json.decode(msgspec.json.encode(built), type=Tokenizer)
    for words in TRANSCRIPTS:
        assert BLANK not in tokenizer.encode(words)
        assert tokenizer.decode(tokenizer.encode(words)) == words
    assert "<noise>" in tokenizer.symbols
    assert tokenizer.find_unknown(["ж"]) == ["ж"] and tokenizer.encode(["ж"])[-1] == UNKNOWN


def test_a_lexicon_gives_phones():
    tokenizer = build_tokenizer(TokensConfig(unit="phone"), [["tsa"]], {"tsa": ["ts", "a"]})
    assert tokenizer.decode(tokenizer.encode(["tsa", "tsa"])) == ["ts", "a", "ts", "a"]
    assert tokenizer.find_unknown(["tsa", "a"]) == ["a"]


def test_sentencepiece_sizes_that_the_text_cannot_meet(caplog):
    def build_pieces(size):
        return build_tokenizer(TokensConfig(unit="sentencepiece", vocab_size=size), [["abc", "<x>", "cab"]], {})

    assert f"allow {len(build_pieces(5000).symbols)} sentencepiece units, not the 5000" in caplog.text
    with pytest.raises(RecrepError, match="smallest size that works is 7"):
        build_pieces(6)
    assert len(build_pieces(7).symbols) == 7


@pytest.mark.parametrize("unit", ["char", "word", "phone", "sentencepiece"])
def test_a_transcript_cannot_put_the_blank_into_a_target(unit):
    tokenizer = build_tokenizer(TokensConfig(unit=unit), [["a", "<blk>", "b"]], {})
    assert tokenizer.decode(tokenizer.encode(["a", "<blk>", "b"])) == ["a", "<unk>", "b"]


def test_sentencepiece_keeps_a_rare_letter_of_a_very_long_line():
    tokenizer = build_tokenizer(TokensConfig(unit="sentencepiece"), [["ab"], ["ab"] * 5000 + ["ɓ"]], {})
    assert tokenizer.decode(tokenizer.encode(["ɓab"])) == ["ɓab"]


def test_a_letter_with_its_marks_and_a_listed_grapheme_are_one_token():
    tokenizer = build_tokenizer(TokensConfig(), [["ngɛ́t͡s", "na"]], {}, ["ng"])
    assert tokenizer.split_symbols(["ngɛ́t͡s", "na"]) == ["ng", "ɛ́", "t͡s", " ", "n", "a"]


def test_a_stored_tokenizer_of_code_points_keeps_its_ids():
    tokenizer = Tokenizer("char", ["<blk>", "<unk>", "ɛ", "\u0301"])
    assert tokenizer.encode(["ɛ́"]) == [2, 3]
    assert build_tokenizer(TokensConfig(), [["ɛ́"]], {}, inherited=tokenizer).symbols == sorted(tokenizer.symbols)


@pytest.mark.parametrize("unit", ["char", "word", "sentencepiece"])
def test_an_adapted_tokenizer_writes_the_old_and_the_new_text(unit):
    config = TokensConfig(unit=unit, vocab_size=12)
    inherited = build_tokenizer(config, [["abc", "cab"]], {})
    assert build_tokenizer(config, [["abc"]], {}, inherited=inherited).symbols == inherited.symbols
    extended = build_tokenizer(config, [["ж"]], {}, inherited=inherited)
    assert extended.decode(extended.encode(["abc", "ж"])) == ["abc", "ж"]
