"""The interpreter accepts code that the compiler does not, so the kernels are compiled too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SMALL_GPU_SHARED_MEMORY = 99 * 1024


def test_every_kernel_compiles_for_a_gpu(tmp_path):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = [sys.executable, Path(__file__).with_name("compile_for_gpu.py"), "48"]
    shared = json.loads(subprocess.check_output(script, env=environment))
    assert {name.split()[0] for name in shared} == {
        "mark", "send", "send_back", "gru", "residual", "outer", "read", "read_back", "select",
        "dots",
    }  # fmt: skip
    assert max(shared.values()) <= SMALL_GPU_SHARED_MEMORY
