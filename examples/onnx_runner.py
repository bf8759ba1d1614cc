"""Run an ONNX model as one graph, on random inputs, and check it against NumPy. With no path, run five built-in ones.

Each model runs twice: on host arrays with the copies inside the graph, and on device buffers on a stream.
"""

import argparse
import sys

import numpy as np
from inference import models, reference
from inference.compiler import ModelError
from inference.session import Session, load

import hipgraphs as hg


def demonstrate(title, model, dev, **options):
    hosted = Session(model, dev, **options)
    direct = Session(model, dev, host_copies=False, **options)
    rng = np.random.default_rng(0)
    whole = {name: rng.uniform(-1, 3, tensor.shape).astype(tensor.dtype) for name, tensor in hosted.inputs.items()}
    buffers = {name: dev.array(array) for name, array in whole.items()}
    for batch in sorted(set(hosted.batches or [None])):
        inputs = {name: a[:batch] if hosted.inputs[name].batch_axis == 0 else a for name, a in whole.items()}
        outputs = hosted.run(inputs)
        reference.check(model, inputs, outputs, options["loop_limit"])
        with dev.stream() as stream:
            pending = direct.enqueue(buffers, stream=stream, batch=batch)
            stream.synchronize()
        for name, array in outputs.items():
            np.testing.assert_array_equal(pending[name].numpy(), array)
        shapes = ", ".join(f"{name!r} {array.shape}" for name, array in outputs.items())
        print(f"{title}{f', batch {batch}' if batch else ''}: {shapes}, as NumPy, on {dev}")


def shape(text):
    name, sizes = text.rsplit("=", 1)
    parsed = [tuple(map(int, size.split(":", 1))) if ":" in size else int(size) for size in sizes.split(",") if size]
    return name, tuple(parsed)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="an .onnx file")
    parser.add_argument("--shape", type=shape, action="append", default=[], help="an input's shape, as in x=1:4,3,8,8")
    parser.add_argument("--loop-limit", type=int, default=10, help="the most iterations of any loop (default: 10)")
    args = parser.parse_args(arguments)
    if args.loop_limit < 0 or (args.shape and args.path is None):
        parser.error("--loop-limit cannot be negative, and --shape needs a path")
    for title in models.NAMES if args.path is None else [args.path]:
        try:
            model = models.make(title) if args.path is None else load(title)
            demonstrate(title, model, hg.device(), shapes=dict(args.shape), loop_limit=args.loop_limit)
        except (ModelError, hg.Error) as error:
            sys.exit(" ".join(f"error: {title}: {error}".splitlines()))


if __name__ == "__main__":
    main()
