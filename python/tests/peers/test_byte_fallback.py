"""Some tokenizer.json files mark the tokens that spell single bytes as special."""

import pytest
from tokenizers import Tokenizer, decoders, models

from tinyllm.text import TextLM

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
PIECES = ["<unk>", "</s>", *BYTES, "c", "a", "f"]


@pytest.mark.parametrize("kind", ["Unigram", "BPE"])
def test_special_byte_tokens_still_spell_text(kind):
    if kind == "Unigram":
        peer = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], 0, True))
    else:
        vocabulary = {piece: token for token, piece in enumerate(PIECES)}
        peer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    peer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    peer.add_special_tokens(["<unk>", "</s>", *BYTES, "<pad>"])
    TextLM.train(["café"], 3, tokenizer=peer).save("m")
    model = TextLM.load("m")
    assert model.ids("café") == peer.encode("café").ids == [258, 259, 260, 2 + 0xC3, 2 + 0xA9]
    assert model.generate(temperature=0) == "café"
    assert model.evaluate(["café"])["bytes"] == 5
    assert model.ids("</s>") == [2 + byte for byte in b"</s>"]
    assert model.tokenizer.decode([258, peer.token_to_id("<pad>")]) == "c"
