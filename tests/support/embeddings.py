"""Local embeddings need onnxruntime, which comes late to each new Python."""

from importlib.util import find_spec

import pytest

needs_onnx = pytest.mark.skipif(find_spec("onnxruntime") is None, reason="onnxruntime is not installed")
