"""Graphs captured by PyTorch. Those of one family are paired with each other."""

import functools
import itertools

import torch
import torchvision


def captured(step, *keep):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.stream(side):
        graph.capture_begin()
        graph.output = step()
        graph.capture_end()
    graph.inputs = step, *keep
    return graph


def inference(model, x):
    with torch.no_grad():
        graph = captured(lambda: model(x))
    graph.x = x
    return graph


@functools.cache
def resnet18():
    torch.manual_seed(0)
    return torchvision.models.resnet18().cuda().eval()


def resnets():
    for name, batch in {"b1": 1, "b8": 8, "b8-again": 8, "b16": 16, "b32": 32}.items():
        yield name, inference(resnet18(), torch.randn(batch, 3, 224, 224, device="cuda"))


def transformer_layers():
    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).cuda().eval()
    for batch, length in [(1, 16), (4, 16), (4, 128), (32, 512)]:
        yield f"b{batch}-s{length}", inference(layer, torch.randn(batch, length, 256, device="cuda"))


def training_steps():
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x, labels):
        optimizer.zero_grad(set_to_none=True)
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    for batch in (8, 16, 256, 4096):
        data = torch.randn(batch, 64, device="cuda"), torch.randint(10, (batch,), device="cuda")
        yield f"b{batch}", captured(functools.partial(step, *data))


def forks():
    """A kernel, a copy and a chain on three streams. With no node after the join, each is an exit."""
    a, b, c, d = torch.ones(4, 64, device="cuda")
    streams = [torch.cuda.Stream() for _ in range(3)]
    branches = [lambda: a.add_(1), lambda: b.copy_(d), lambda: c.mul_(2).neg_()]

    def step(fork_order, join_order, joined):
        main = torch.cuda.current_stream()
        d.add_(1)
        for index in fork_order:
            streams[index].wait_stream(main)
            with torch.cuda.stream(streams[index]):
                branches[index]()
        for index in join_order:
            main.wait_stream(streams[index])
        if joined:
            d.add_(a)

    for form in itertools.product([(0, 1, 2), (2, 0, 1)], [(0, 1, 2), (1, 0, 2), (2, 1, 0)], [False, True]):
        fork_order, join_order = ("".join(map(str, order)) for order in form[:2])
        yield (
            f"fork{fork_order}-join{join_order}-{'one' if form[2] else 'three'}",
            captured(functools.partial(step, *form)),
        )


FAMILIES = {"resnet18": resnets, "transformer": transformer_layers, "training": training_steps, "forks": forks}


@functools.cache
def family(name):
    return dict(FAMILIES[name]())
