"""Train a byte 4-gram on Python's own reference manual, and evaluate it on held-out topics."""

import json
import sys
from pathlib import Path
from pydoc_data.topics import topics

from tinyllm.cli.main import main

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
    if status := main(command.split()):
        sys.exit(status)
