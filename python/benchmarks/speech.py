"""Real speech recognition: eSpeak reads Debian's handbook, and wav2vec2 and pyctcdecode hear it."""

import importlib
import pickle
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

import kenlm
import numpy as np
from measure import Table, tinyllm, write_lines
from peers import CACHE, debian_program, handbook

from tinyllm import kenlm as our_kenlm
from tinyllm.text import TextLM

RECOGNISER = "facebook/wav2vec2-base-960h"
SENTENCES = 80


class Heard(NamedTuple):
    labels: list[str]
    said: list[str]
    logits: list[np.ndarray]


def spoken(text: str) -> list[str]:
    """The text's sentences in the recogniser's alphabet, as the recipe prepares them."""
    sentences = re.split(r"[.!?]\s|\n", text.upper().replace("’", "'"))
    found = (re.findall(r"[A-Z]+(?:'[A-Z]+)*", sentence) for sentence in sentences)
    return [" ".join(words) for words in found if words]


def handbook_parts() -> tuple[list[str], list[str], list[str]]:
    """The handbook's paragraphs to train on and to tune on, and the sentences to speak."""
    paragraphs = list(dict.fromkeys(handbook().read_text("utf-8").splitlines()))
    sentences = [x for paragraph in paragraphs[9::10] for x in re.split(r"(?<=\.) ", paragraph)]
    plain = [x for x in sentences if re.fullmatch(r"[A-Za-z ,']+\.", x)]
    plain = [x for x in plain if 8 <= len(x.split()) <= 25]
    train = [paragraph for i, paragraph in enumerate(paragraphs) if i % 10 < 8]
    return train, paragraphs[8::10], plain[:: len(plain) // SENTENCES][:SENTENCES]


def heard() -> Heard:
    """What the recogniser makes of the spoken sentences. That takes minutes, so it is kept."""
    path = CACHE / "heard.pickle"
    if not path.exists():
        import torch
        from scipy import signal
        from scipy.io import wavfile
        from transformers import AutoModelForCTC, AutoProcessor

        processor = AutoProcessor.from_pretrained(RECOGNISER)
        recogniser, sentences, logits = (
            AutoModelForCTC.from_pretrained(RECOGNISER),
            handbook_parts()[2],
            [],
        )
        for sentence in sentences:
            speak = debian_program("espeak-ng"), "-v", "en-us", "-s", "150", "-w", "said.wav"
            subprocess.run([*speak, sentence], check=True)
            rate, samples = wavfile.read("said.wav")
            sound = signal.resample_poly(samples / 2**15, 16_000, rate)
            with torch.no_grad():
                inputs = processor(sound, sampling_rate=16_000, return_tensors="pt")
                logits.append(recogniser(**inputs).logits[0].numpy())
        labels = processor.tokenizer.convert_ids_to_tokens(range(logits[0].shape[1]))
        path.write_bytes(pickle.dumps((labels, [spoken(x)[0] for x in sentences], logits)))
    return Heard(*pickle.loads(path.read_bytes()))


def decoder(
    module: ModuleType, labels: list[str], path: str | None, words: Sequence[str] | None
) -> Any:
    """From a fresh import of pyctcdecode, which finds this module under the name `kenlm`."""
    with mock.patch.dict(sys.modules, kenlm=module):
        return importlib.import_module("pyctcdecode").build_ctcdecoder(labels, path, words)


def error_rate(said: list[str], written: list[str]) -> float:
    """The fewest words to insert, delete or replace, as a share of those that were said."""
    errors = 0
    for right, found in zip(map(str.split, said), map(str.split, written), strict=True):
        costs = list(range(len(found) + 1))
        for word in right:
            above, costs = costs, [costs[0] + 1]
            for j, other in enumerate(found):
                costs.append(min(above[j] + (word != other), above[j + 1] + 1, costs[j] + 1))
        errors += costs[-1]
    return errors / sum(len(sentence.split()) for sentence in said)


def run(corpus: Path) -> None:
    labels, said, logits = heard()
    domain, dev, _ = (spoken("\n".join(part)) for part in handbook_parts())
    general = spoken(re.sub(r" (['’]) (?=[a-z])", r"\1", corpus.read_text("utf-8")))
    known = set(" ".join(general).split())
    new = [
        w for w, times in Counter(" ".join(domain).split()).items() if times > 2 and w not in known
    ]
    for name, lines in ("general", general), ("domain", domain), ("dev", dev), ("new", new):
        write_lines(f"{name}.txt", lines)
    train = "lm train ngram --tokenizer words"
    for command in (
        f"{train} --n 4 --train general.txt --out general.binary",
        f"{train} --n 4 --train general.txt --out general",
        f"{train} --n 4 --train domain.txt --out domain",
        f"{train} --n 1 --train new.txt --out new",
        "lm mix general new --weights 95 5 --out new.binary",
        "lm mix general domain --tune dev.txt --out adapted",
        "lm export --model adapted --out adapted.binary",
        "lm compile --model adapted --prune-entropy 1e-7 --quantize 8 --out device",
    ):
        tinyllm(command)

    table = Table(f"Words wrong in {len(said)} spoken sentences", 1, "Size")
    greedy = decoder(our_kenlm, labels, None, None)
    table.figures("Greedy", f"{error_rate(said, [greedy.decode(x, 1) for x in logits]):.1%}")
    for job, path in {
        "A general 4-gram": "general.binary",
        f"With {len(new)} new words": "new.binary",
        f"Mixed with {len(' '.join(domain).split()):,} words of the domain": "adapted.binary",
        "That, pruned and at 8 bits": "device",
    }.items():
        model = TextLM.load(path)
        modules = [our_kenlm] if Path(path).is_dir() else [our_kenlm, kenlm]
        ours, *theirs = (
            list(map(decoder(x, labels, path, model.words[2:]).decode, logits)) for x in modules
        )
        rates = [f"{error_rate(said, written):.1%}" for written in (ours, *theirs)]
        table.figures(job, *[*rates, ""][:2], f"{model.origin.n_bytes / 1e6:.1f} MB")
