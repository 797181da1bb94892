"""Compile every Triton launch for an H100, without one. Prints each kernel's shared memory."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kgrctl.graph.adjacency import Graph
from kgrctl.kernels import Messages, Nodes, View
from kgrctl.kernels.gpu import TritonKernels
from kgrctl_stages.mokgr.kernels import Update, beside

POINTERS = {torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32", torch.int8: "*i8"}
POINTERS[torch.bfloat16] = "*bf16"
shared = {}


def compile_instead(kernel, *args, grid, warmup, num_warps=4, num_stages=3, **named):
    values = dict(zip(kernel.arg_names, args, strict=False)) | named
    constants = {p.name: values[p.name] for p in kernel.params if p.is_constexpr}
    kinds = {k: POINTERS[v.dtype] if torch.is_tensor(v) else "i32" for k, v in values.items()}
    signature = {
        name: "constexpr" if name in constants else kinds[name] for name in kernel.arg_names
    }
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, k in enumerate(signature.values()) if "*" in k
    }
    source = ASTSource(kernel, signature, constants, aligned)
    options = {"num_warps": num_warps, "num_stages": num_stages}
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), options)
    shared[f"{kernel.__name__} {constants}"] = compiled.metadata.shared


def main(width):
    triton.JITFunction.run = compile_instead
    torch.Tensor.is_cuda = True  # so that factors take the precision that they have on a GPU
    kernels, rows = TritonKernels(), 100
    star = torch.tensor([[0, 0, i] for i in range(rows)])
    view, nodes = View.whole(Graph.build(star, rows, 1), 1), Nodes.marked(torch.ones(1, rows) > 0)

    def leaves(*shapes):
        return [torch.zeros(shape, requires_grad=True) for shape in shapes]

    states, key, score = leaves((rows, width), (5, width), (width,))
    sent = Messages(states, *leaves((rows, 5), (1, 3, 5), (5,), (3, width), (3, width)))
    weights, origin = leaves((7, width, width), (7, width)), torch.arange(rows)
    gru = Update(
        states, states, weights[0], weights[1][:4], origin, torch.ones(1, width), origin[-1:]
    )
    residual = gru._replace(matrices=weights[0][:6], vectors=weights[1])
    kernels.expand(view, nodes, torch.tensor([True]))
    kernels.top(nodes, torch.zeros(3, rows), 2)
    outputs = [kernels.propagate(view, nodes, nodes, sent, how)[0] for how in ("sum", "max")]
    outputs += [
        beside(kernels).gru(gru, "tanh"),
        beside(kernels).residual(residual, states, origin),
    ]
    outputs += beside(kernels).summarise(nodes, states, key, score, torch.zeros(1, width))[:1]
    outputs.append(kernels.pair_dots(states, states, origin, origin))
    sum(output.sum() for output in outputs).backward()
    print(json.dumps(shared, indent=1))


if __name__ == "__main__":
    main(int(sys.argv[1]))
