"""PyTorch instantiates a graph for each capture. It never updates one, so that is done here, through the driver."""

import ctypes

import torch

weight = torch.ones(256, 256, device="cuda")


def captured(layers, x):
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        for _ in range(layers):
            x = torch.tanh(x @ weight)
    graph.instantiate()
    graph.replay()
    return graph


inputs = [torch.ones(32, 256, device="cuda") for _ in range(3)]
torch.tanh(inputs[0] @ weight)
first, *others = [captured(layers, x) for layers, x in zip((2, 2, 3), inputs, strict=True)]
for other in others:
    info = (ctypes.c_int * 6)()
    handles = map(ctypes.c_void_p, (first.raw_cuda_graph_exec(), other.raw_cuda_graph()))
    ctypes.CDLL("libcuda.so.1").cuGraphExecUpdate_v2(*handles, info)
    print(info[0])
