"""Containers, job schedulers, busy cores, and GPUs that we cannot use."""

import os
import subprocess
import sys
import threading
import types

import pytest
import torch
from loguru import logger
from support import QUICK, save

from kgrctl import UserError, kernels, runtime
from kgrctl.kernels import contention
from kgrctl.pipeline import machine, progress


@pytest.fixture
def warnings():
    found = []
    sink = logger.add(found.append, format="{message}")
    yield found
    logger.remove(sink)


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


@pytest.mark.usefixtures("cgroups")
@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/job/step", "job/step/memory.max": "max", "job/cpu.max": "250000 100000"}
        | {
            "job/memory.max": "900",
            "job/memory.current": "500",
            "job/memory.stat": "inactive_file 200",
        },
        {
            "cgroup": "2:memory:/docker/x\n1:cpu,cpuacct:/docker/x",
            "memory/memory.stat": "total_inactive_file 0",
        }
        | {"memory/memory.limit_in_bytes": "700", "memory/memory.usage_in_bytes": "100"}
        | {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
    ],
)
def test_a_containers_limits(files):
    for name, content in files.items():
        save(name, content)
    assert (machine.free_memory(), machine.cores()) == (600, 3)
    assert runtime.Runtime(torch.device("cpu"), None).memory(5) < 600


@pytest.mark.usefixtures("cgroups")
def test_slurms_limits(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    assert (machine.cores(), machine.free_memory()) == (4, 0)


def test_torch_gets_the_jobs_cores(cli):
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    line = [sys.executable, "-m", "kgrctl", "--version"]
    limits = {"SLURM_CPUS_PER_TASK": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert "1 thread\n" in subprocess.check_output(line, env=environment | limits, text=True)


def test_a_gpu_without_kernels_gives_way_to_the_cpu(monkeypatch, warnings):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nand more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert runtime.Runtime.choose().device.type == "cpu"
    assert "no kernel image" in warnings[0]
    with pytest.raises(UserError, match="--gpus 0"):
        runtime.Runtime.choose(1)


@pytest.mark.parametrize(
    ("capability", "cause"), [((7, 5), "this GPU has 7.5"), ((9, 0), "C compiler")]
)
def test_where_triton_cannot_work_torch_does(monkeypatch, warnings, capability, cause):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setenv("CC", "/no/compiler")
    assert kernels.load(None, torch.device("cuda")).name == "torch"
    assert cause in warnings[0]
    with pytest.raises(UserError, match=cause):
        kernels.load("triton", torch.device("cuda"))


def test_a_library_is_recorded_whatever_its_package_is_called(cli, kin, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", types.SimpleNamespace(__version__="3.0+rocm"))
    assert cli("show", cli("prep", kin)["id"])["libraries"]["triton"] == "3.0+rocm"


def test_a_long_compilation_is_announced(monkeypatch, warnings):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    progress._announce_compiling.cache_clear()
    with progress.compiling():
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
    assert "Compiling kernels" in warnings[0]


def test_two_threads_may_ask_at_once_under_the_workqueue_layer(cli, kin):
    cli(f"train-mokgr {QUICK} --data", kin)
    script = f"""
import kgrctl, concurrent.futures as futures
model = kgrctl.load("kin", workspace={str(cli.workspace)!r}, gpus=0)
ask = lambda _: str(model.predict(head="man-1", relation="father_of"))
print(len(set(futures.ThreadPoolExecutor(2).map(ask, range(60)))))"""
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_threads_stop_spinning_only_while_others_need_the_cores(monkeypatch):
    readings = iter([(-9, 0, 2), (-8, 0.1, 2), (-7, 1.1, 2), (-6, 1.2, 2)])
    monkeypatch.setattr(contention._Reading, "now", lambda: contention._Reading(*next(readings)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    watch = contention._Watch()
    assert [(watch(), bool(watch.release))[1] for _ in range(4)] == [False, False, True, False]
