"""The two sides' commands, and the models that rows query. Each is built when first needed."""

import os
import re
from functools import cached_property

import kenlm
from measure import Ran, command, tinyllm, write_lines
from peers import kenlm_program

from tinyllm.text import TextLM

TRAIN = "lm train ngram --n 5 --tokenizer verbatim --train train.txt --out ours"
TRAIN_BYTES = "lm train ngram --n 4 --lines --train train.txt --out bytes"
SMALLEST_TRIE = "-q 8 -b 8 -a 22 trie".split()


def lmplz(n: int, text: str, arpa: str, *flags: str, memory: str = "1G") -> Ran:
    options = f"-o {n} -S {memory} -T . --discount_fallback --text {text} --arpa {arpa}".split()
    return command(kenlm_program("lmplz"), *options, *flags)


def build_binary(*arguments: str) -> Ran:
    return command(kenlm_program("build_binary"), *arguments)


def query(model: str, text: str) -> Ran:
    ran = command(kenlm_program("query"), "-v", "summary", model, stdin=text)
    values = map(float, re.findall(r":\t(\S+)\n", ran.answer))
    return ran._replace(answer=dict(zip(["ppl", "ppl_known", "oov", "tokens"], values)))


class Models:
    """They live in the current folder, beside train.txt and test.txt."""

    def __init__(self, train: list[str], test: list[str]) -> None:
        self.train, self.test = train, test
        self.words = sum(len(line.split()) for line in train)
        write_lines("train.txt", train)
        write_lines("test.txt", test)

    def path(self, name: str) -> str:
        recipes = {
            "k.arpa": lambda: lmplz(5, "train.txt", name),
            "k.bin": lambda: build_binary(self.path("k.arpa"), name),
            "k.trie": lambda: build_binary(*SMALLEST_TRIE, self.path("k.arpa"), name),
            "ours": lambda: tinyllm(TRAIN),
            "compiled": lambda: tinyllm(f"lm compile --model {self.path('k.arpa')} --out {name}"),
            "quantized": lambda: tinyllm(
                f"lm compile --model {self.path('k.arpa')} --out {name} --quantize 8"
            ),
            "bytes": lambda: tinyllm(TRAIN_BYTES),
            "bytes.txt": self._write_bytes_as_words,
            "b.arpa": lambda: lmplz(4, self.path("bytes.txt"), name),
            "b.bin": lambda: build_binary(self.path("b.arpa"), name),
        }
        if not os.path.exists(name):
            recipes[name]()
        return name

    def _write_bytes_as_words(self) -> None:
        """KenLM needs each byte as a word. Its </s> plays the part of our newline."""
        names = [str(byte) for byte in range(256)]
        contents = (line.removeprefix("\ufeff").encode() for line in self.train)
        write_lines("bytes.txt", [" ".join(map(names.__getitem__, line)) for line in contents])

    @cached_property
    def exact(self) -> tuple[TextLM, kenlm.Model]:
        return self.warmed("compiled", "k.bin")

    @cached_property
    def small(self) -> tuple[TextLM, kenlm.Model]:
        return self.warmed("quantized", "k.trie")

    def warmed(self, ours: str, theirs: str) -> tuple[TextLM, kenlm.Model]:
        """Both sides have their pages mapped, but have not seen the held-out text."""
        model, peer = TextLM.load(self.path(ours)), kenlm.Model(self.path(theirs))
        warm_up = self.train[:: len(self.train) // 40_000 + 1]
        model.perplexities(warm_up), [peer.score(line) for line in warm_up], model.predict()
        return model, peer
