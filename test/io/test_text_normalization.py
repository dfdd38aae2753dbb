"""Tests of the rules that are estimated from a corpus to normalise its text."""

import msgspec
import pytest

from recrep.io.text_normalization import TextNormalizer

PROSE = ["Enter one two.", "Is it three?", "No, it is four!", "She said: yes."] * 5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Enter one two.", "enter one two"),
        ("“Don't,” she said — twice…", "don't she said twice"),
        ("« Quoi ? » (Jean-Paul)", "quoi jean-paul"),
        ("¿Qué? one,two 1,000 3.5.", "qué one two 1,000 3.5"),
        ("'Stop it,' 'twas the dogs' day", "stop it 'twas the dogs' day"),
        ("He said ‘go on’.", "he said go on"),
        ("<UNK>, [Door.] {NS} !SIL ++UH++", "<UNK> [Door.] {NS} !SIL ++UH++"),
        ("Ɛ́ká ma˧˥ (be)cause ta-", "ɛ́ká ma˧˥ (be)cause ta-"),
        ("你好，世界。 नमस्ते।", "你好世界 नमस्ते"),
        ("İzmir", "izmir"),
        ("... -", ""),
    ],
)
def test_prose_loses_punctuation_and_capitals(text, expected):
    normalizer = TextNormalizer.fit(PROSE)
    assert normalizer.normalize(text) == expected
    assert normalizer.normalize(expected) == expected


@pytest.mark.parametrize(
    "corpus",
    [
        ["enter one two", "don't re-enter"],
        ["ENTER ONE TWO <unk>", 'MR. SMITH ,COMMA "QUOTE U. S. A'],
        ["ask mr. smith", "an x. m. l. file", "yes"],
        ["tlhIngan Hol Dajatlh'a'", "qaStaH nuq", "Qapla'"],
        ['"sIN@ Ti:m', 'DIs "mEZ@', '"Sip sip'],
        ["s a N a S", "n a s a"],
        ["!gâi tsēs ǂkhoa", "|gui ||gam mû!gâ"],
        ["ta:la mi:", "ko: ru"],
        ["ta: mi ko:", "ru se: na"],
        ["bapa? makan", "ana? tida? datang"],
        ["‘o ia i hawai‘i", "ma’a ‘ana"],
    ],
    ids=[
        "clean",
        "capitals",
        "abbreviations",
        "klingon",
        "x-sampa",
        "phones",
        "clicks",
        "length",
        "final_length",
        "glottal",
        "okina",
    ],
)
def test_orthographies_are_left_as_they_are(corpus):
    normalizer = TextNormalizer.fit(corpus)
    assert [normalizer.normalize(line) for line in corpus] == corpus


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        (["Qapla', tlhIngan SoH.", "nuqneH?"], ["Qapla' tlhIngan SoH", "nuqneH"]),
        (["!Gâi ||goas!", "Mû!gâ re, |gôa."], ["!gâi ||goas", "mû!gâ re |gôa"]),
        (["Ta:la mi:.", "Ko:, ru?"], ["ta:la mi:", "ko: ru"]),
        (["Irmak kıyısı.", "İyi"], ["ırmak kıyısı", "iyi"]),
        (["Ngifunda isiZulu kahle manje namuhla ekhaya."], ["ngifunda isizulu kahle manje namuhla ekhaya"]),
    ],
    ids=["klingon", "clicks", "length", "turkish", "zulu"],
)
def test_punctuation_is_removed_around_an_orthography(corpus, expected):
    normalizer = TextNormalizer.fit(corpus)
    assert [normalizer.normalize(line) for line in corpus] == expected


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [(["enter one two"] * 20, "ask mcdonald now"), (["ENTER ONE TWO"] * 20, "ASK MCDONALD NOW")],
)
def test_added_file_is_brought_into_the_form_of_the_corpus(corpus, expected):
    added = "Ask McDonald, now!"
    normalizer = TextNormalizer.fit([*corpus, added])
    assert normalizer.normalize(corpus[0]) == corpus[0]
    assert normalizer.normalize(added) == expected


def test_words_keep_their_indices():
    assert TextNormalizer.fit(PROSE).normalize_words(["Yes", "—", "no,no."]) == ["yes", "", "no no"]


def test_rules_survive_json_and_the_default_changes_nothing():
    normalizer = TextNormalizer.fit(["Ta:la, mi."])
    assert msgspec.json.decode(msgspec.json.encode(normalizer), type=TextNormalizer) == normalizer
    assert TextNormalizer().normalize("Yes, 'no.'") == "Yes, 'no.'"
