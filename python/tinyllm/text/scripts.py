"""Scripts that are written without spaces between their words: Chinese, Japanese, Thai and more."""

from __future__ import annotations

import re

from tinyllm.text.tokenizer import Tokenizer
from tinyllm.text.vocabulary import Words

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Kana, Thai, Lao, Myanmar and Khmer. It takes about two of these to say what one of HAN does.
PHONETIC = "\u3041-\u30ff\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
LONGEST_WORD = 6  # in characters of HAN. Few words are as long, but most sentences are.


def refuse_unsegmented(learned: Tokenizer, n_words: int) -> None:
    """Refuse to train `words` on a text that is mostly sentences without spaces."""
    if not isinstance(learned, Words):
        return
    han, phonetic = re.compile(f"[{HAN}]"), re.compile(f"(?=\\w)[{PHONETIC}]")  # not their marks
    long = (word for word in learned.words() if len(word) >= 3 * LONGEST_WORD)
    lengths = {
        word: len(han.findall(word)) + len(phonetic.findall(word)) / 2
        for word in map(bytes.decode, long)
        if not word.isascii()
    }
    sentences = [word for word, length in lengths.items() if length >= LONGEST_WORD]
    if sum(lengths[word] for word in sentences) > n_words:
        raise ValueError(
            f"the text has no spaces between its words, so whole sentences such as "
            f'{sentences[0][:20]!r} would be taken for words. Pass `tokenizer="chars"` or '
            f'`tokenizer="bytes"`, or put spaces between the words'
        )
