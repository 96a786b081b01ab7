"""Train a byte 4-gram on Python's own reference manual, evaluate it, and say what that means."""

import json
import sys
from pathlib import Path
from pydoc_data.topics import topics

from tinyllm.cli.main import run
from tinyllm.cli.parser import parse
from tinyllm.cli.summaries import summary_of
from tinyllm.text import Corpus, TextLM

folder = Path(".demo")
folder.mkdir(exist_ok=True)

# Topics quote one another, and a paragraph on both sides of the split would flatter the model.
paragraphs = list(dict.fromkeys(p for text in topics.values() for p in text.split("\n\n")))
cut = len(paragraphs) * 9 // 10
for name, part in ("train.txt", paragraphs[:cut]), ("held-out.txt", paragraphs[cut:]):
    (folder / name).write_bytes("\n\n".join(part).encode())
records = [json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(paragraphs[cut:])]
(folder / "held-out.jsonl").write_bytes("".join(records).encode())  # for the manual's examples

for command in (
    f"lm train ngram --n 4 --train {folder}/train.txt --out {folder}/model",
    f"eval --model {folder}/model --data {folder}/held-out.txt",
):
    print(f"$ tinyllm {command}")
    args = parse(command.split())
    print(summary_of(args, run(args)))

print("Bits per byte say how surprised the model is by text that it has not seen.")
print("A model of order n looks at the n - 1 bytes before each one.\n")
print(f"  guessing  8.00  {'#' * 40}")
train, held_out = Corpus(folder / "train.txt"), Corpus(folder / "held-out.txt")
for n in range(1, 7):
    model = TextLM.train(train, n, tokenizer="bytes")
    bits = model.evaluate(held_out)["bpb"]
    print(f"  order {n}   {bits:.2f}  {'#' * round(5 * bits)}")
sample = "The " + model.generate("The ", 120, temperature=0.7)
print(f"\nOrder {n} writes: {' '.join(sample.split())[:80]!a}")

program = Path(sys.executable).with_name("tinyllm")
print(f"""
Next, try these. The program is {program}
  cd {folder}
  tinyllm generate --model model --prompt "A class " --max-tokens 200
  tinyllm lm compare --train train.txt --data held-out.txt
  tinyllm lm --help
To learn how it works, open course/notebooks/ngram.ipynb. To see it graded, run `make grade`.""")
