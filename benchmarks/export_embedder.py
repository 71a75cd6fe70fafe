"""Make a folder that `LocalEmbedder` can run from a sentence-transformers model that has no ONNX build.

Usage: uv run --no-project --with torch,transformers,onnxscript benchmarks/export_embedder.py HUB_ID FOLDER
"""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

name, folder = sys.argv[1], Path(sys.argv[2])
for part in ("onnx", "1_Pooling"):
    (folder / part).mkdir(parents=True, exist_ok=True)
for file in ("tokenizer.json", "1_Pooling/config.json"):
    shutil.copyfile(hf_hub_download(name, file), folder / file)

sample = dict(AutoTokenizer.from_pretrained(name)(["one", "and a longer one"], padding=True, return_tensors="pt"))
any_size = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
torch.onnx.export(
    AutoModel.from_pretrained(name).eval(),
    kwargs=sample,
    f=folder / "onnx/model.onnx",
    dynamic_shapes=dict.fromkeys(sample, any_size),
    external_data=False,
)
