"""Each kernel's time against its bound: the larger of its bytes and its arithmetic, at the rates
measured on this machine. The work is a deep layer of a batch on WN18RR, at width 64."""

import time

import torch

import kgrctl
from kgrctl.dataset import Dataset
from kgrctl.kernels import Messages, Nodes, View
from kgrctl.kernels.cpu.launch import kernel, threads
from kgrctl.kernels.cpu.tiles import TILE, add_product
from kgrctl.runtime import Runtime
from kgrctl_stages.mokgr.kernels import Update, beside

GPU = torch.cuda.is_available()
QUERIES, KEPT, D, A = 256 if GPU else 32, 1000, 64, 5


def seconds(work):
    wait, times = torch.cuda.synchronize if GPU else lambda: None, []
    for _ in range(5):
        wait()
        start = time.perf_counter()
        for _ in range(4):
            work()
        wait()
        times.append((time.perf_counter() - start) / 4)
    return min(times)


@kernel
def products(args, part, parts):
    rows, matrix, count = args[0]
    for _ in range(count):
        add_product(rows + 2 * part * TILE, rows + (2 * part + 1) * TILE, matrix)


def ceilings(device):
    """Bytes read and written a second; and operations a second, in bfloat16 on a GPU."""
    source, target = torch.rand(2, 2**28 if GPU else 2**26, device=device)
    bandwidth = 8 * len(source) / seconds(lambda: target.copy_(source))
    if GPU:
        square = torch.randn(8192, 8192, device=device).bfloat16()
        return bandwidth, 2 * 8192**3 / seconds(lambda: square @ square)
    # A product on tiles that stay in the first cache. torch's own is half as fast on some CPUs.
    rows, matrix = torch.rand(2 * threads() * TILE, D), torch.rand(D, D)
    return bandwidth, 1e4 * rows.numel() * D / seconds(lambda: products(rows, matrix, 10**4))


def test_share_of_the_bound(benchmark, record, mirror, tmp_path):
    torch.manual_seed(0)
    runtime = Runtime.choose()
    fused, updates, device = runtime.kernels, beside(runtime.kernels), runtime.device
    dataset = Dataset.load(kgrctl.run("prep", source="wn18rr", workspace=tmp_path).artifact, device)
    view, active = View.whole(dataset.graph, QUERIES), torch.ones(QUERIES, device=device) > 0
    targets = Nodes.one_each(dataset.shuffled_valid()[:QUERIES, 0])
    for _ in range(8):
        sources, new = targets, fused.expand(view, targets, active)
        new, _ = new.where(fused.top(new, torch.rand(1, len(new), device=device), KEPT)[0])
        targets, origin = sources.extend(new, active)
    old, rows, edges = len(sources), len(targets), len(fused.links(view, sources, targets)[0])

    def random(*shapes):
        return [torch.randn(shape, device=device) / 8 for shape in shapes]

    kinds = dataset.graph.loop + 1
    sent = Messages(*random((old, D), (old, A), (QUERIES, kinds, A), (A,), (kinds, D), (kinds, D)))
    grad, aggregate, matrices, vectors, table = random(
        *[(rows, D)] * 2, (7, D, D), (7, D), (4096, D)
    )
    rest = origin, torch.ones_like(vectors[:1]), targets.ptr[-1:]
    gru = Update(aggregate, sent.states, matrices, vectors[:4], *rest)
    residual = Update(aggregate, sent.states, matrices[:6], vectors, *rest), table, origin % 4096
    between, square = (view, sources, targets, sent), 2 * rows * D * D
    # The work, the rows that it must read or write, and its operations. Backward passes recompute.
    passes = {
        "send": (lambda: fused.send(*between, "sum"), old + rows, 4 * D * edges),
        "send_back": (
            lambda: fused.send_back(*between, grad, None),
            2 * old + rows,
            12 * D * edges,
        ),
        "gru": (lambda: updates.gru_pass(gru, 0, None), old + 2 * rows, 7 * square),
        "gru back": (lambda: updates.gru_pass(gru, 0, grad), 2 * old + 3 * rows, 21 * square),
        "residual": (lambda: updates.residual_pass(*residual, None), old + 2 * rows, 6 * square),
        "residual back": (
            lambda: updates.residual_pass(*residual, grad),
            2 * old + 3 * rows,
            18 * square,
        ),
    }
    bandwidth, rate = benchmark.pedantic(ceilings, [device], rounds=1)
    record(machine={"GB/s": bandwidth / 1e9, "GFLOP/s": rate / 1e9, "rows": rows, "edges": edges})
    for name, (work, moved, operations) in passes.items():
        bounds = {"bytes ms": 4e3 * D * moved / bandwidth, "arithmetic ms": 1e3 * operations / rate}
        took = 1e3 * seconds(work)
        record(**{name: bounds | {"ms": took, "share": max(bounds.values()) / took}})
        assert took > 0
