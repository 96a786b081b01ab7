import json
from pathlib import Path

import numpy as np

_CODES = {"F32": "<f4", "I32": "<i4", "F16": "<f2", "I8": "|i1", "U8": "|u1"}


def save_safetensors(path, tensors, meta):
    header, data = {"__metadata__": dict(sorted(meta.items()))} if meta else {}, b""
    for dtype, code in _CODES.items():
        for name in sorted(name for name in tensors if tensors[name].dtype.str == code):
            start, data = len(data), data + tensors[name].tobytes()
            shape = tensors[name].shape
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    if tensors.keys() - header.keys():
        raise ValueError("a tensor has an unknown dtype")
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def load_safetensors(path):
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    meta, tensors = header.pop("__metadata__", {}), {}
    for name, entry in header.items():
        data = bytearray(content[start:][slice(*entry["data_offsets"])])
        tensors[name] = np.frombuffer(data, _CODES[entry["dtype"]]).reshape(entry["shape"])
    return tensors, meta


def read_header(path):
    tensors, meta = load_safetensors(path)
    dtypes = {code: dtype for dtype, code in _CODES.items()}
    return {name: (dtypes[t.dtype.str], t.shape) for name, t in tensors.items()}, meta
