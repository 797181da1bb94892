"""Offsets past 2**31. Equal queries must get equal results, however far along they lie."""

import pytest
import torch

from kgrctl import kernels
from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Messages, Nodes, View
from kgrctl_stages.mokgr.kernels import Update, beside

WIDTH, RING = 64, 2**15


def ring(entities, device):
    around = torch.arange(RING, device=device)
    triples = torch.stack([around, around % 2, (around + 1) % RING], 1)
    return Graph.build(triples, entities, 2)


def weights(device, *shapes):
    return [torch.randn(shape, device=device) / 8 for shape in shapes]


def test_numba_reads_and_writes_rows_far_into_a_tensor():
    """Only the last rows are ever touched, so they alone take memory."""
    tested, far = kernels.load("numba", torch.device("cpu")), 2**31 // WIDTH + 5
    view, found = View.whole(ring(RING, "cpu"), 1), []
    states, keys, *shared = weights("cpu", (9, WIDTH), (9, 1), (1, 5, 1), (1,), *[(5, WIDTH)] * 2)
    for start in (0, far):
        try:
            entity = torch.empty(start + 9, dtype=torch.int64)
            sent = Messages(torch.empty(start + 9, WIDTH), torch.empty(start + 9, 1), *shared)
        except RuntimeError:
            pytest.skip("needs 18 GB of address space")
        entity[start:], sent.states[start:], sent.keys[start:] = torch.arange(9), states, keys
        nodes = Nodes(entity, torch.tensor([start, start + 9]))
        found.append(tested.send(view, nodes, nodes, sent, "sum")[0][start:].clone())
    assert torch.equal(*found)


@pytest.fixture
def triton():
    torch.cuda.empty_cache()
    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("needs a GPU with 60 GB free")
    return kernels.load("triton", torch.device("cuda"))


def assert_ends_agree(*tensors):
    for tensor in tensors:
        assert tensor[:RING].abs().sum() > 0
        torch.testing.assert_close(tensor[-RING:], tensor[:RING])


def test_triton_edges_and_readout(triton):
    queries = 2**31 // WIDTH // RING + 2
    view = View.whole(ring(2**21, "cuda"), queries)  # the [B, N] tables pass 2**31 too
    one = torch.arange(RING, device="cuda")
    nodes = Nodes(one.repeat(queries), RING * torch.arange(queries + 1, device="cuda"))
    new = triton.expand(view, Nodes.one_each(one[:1].repeat(queries)), nodes.counts > 0)
    assert new.entity.tolist() == [1, RING - 1] * queries
    shapes = (RING, WIDTH), (RING, 5), (1, 5, 5), (5,), (5, WIDTH), (5, WIDTH)
    states, keys, context, *shared = weights("cuda", *shapes)
    tiled = states.repeat(queries, 1), keys.repeat(queries, 1), context.repeat(queries, 1, 1)
    sent = Messages(*tiled, *shared)
    out = triton.send(view, nodes, nodes, sent, "sum")[0]
    assert_ends_agree(out, *triton.send_back(view, nodes, nodes, sent, out, None)[:2])
    summary = beside(triton).read(nodes, out, shared[1], states[0], states[:1].repeat(queries, 1))
    grads = summary[:4]
    assert_ends_agree(
        *summary[:2], beside(triton).read_back(nodes, out, shared[1], states[0], grads=grads)[0]
    )


@pytest.mark.parametrize(("rows", "backward"), [(2**25 + RING, False), (2**23, True)])
def test_triton_updates(triton, rows, backward):
    """The backward passes write seven or eight planes of rows."""
    aggregate, matrices, vectors = weights("cuda", (RING, WIDTH), (7, WIDTH, WIDTH), (7, WIDTH))
    aggregate, origin = aggregate.repeat(rows // RING, 1), torch.arange(rows, device="cuda")
    rest = origin, torch.ones_like(vectors[:1]), origin[-1:] + 1
    grad = aggregate if backward else None
    gru = beside(triton).gru_pass(
        Update(aggregate, aggregate, matrices, vectors[:4], *rest), 0, grad
    )
    assert_ends_agree(*gru[:2])
    if backward:
        first = aggregate[:RING], aggregate[:RING], matrices, vectors[:4]
        few = Update(*first, origin[:RING], rest[1], origin[RING : RING + 1])
        expected = beside(triton).gru_pass(few, 0, aggregate[:RING])[2] * (rows // RING)
        assert (gru[2] - expected).norm() < 1e-3 * expected.norm()
    del gru
    update = Update(aggregate, aggregate, matrices[:6], vectors, *rest)
    assert_ends_agree(*beside(triton).residual_pass(update, aggregate, origin, grad)[:3])
