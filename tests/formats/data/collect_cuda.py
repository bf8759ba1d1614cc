"""Writes cuda_dumps.jsonl.gz, the driver's dumps of pairs of graphs and its verdicts. Needs an NVIDIA GPU.

python tests/formats/data/collect_cuda.py OUTPUT
"""

import ctypes
import gzip
import json
import random
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from cuda.bindings import driver as cu

SOURCE = """
__global__ void add(int* a, int* b, int* c, unsigned long n) {}
extern "C" __global__ void sub(int* a, const int* b, float scale) {}
__global__ void noargs() {}
namespace ns { template <class T, int N> __global__ void big(T a) {} template __global__ void big<double, 3>(double); }
"""
SYMBOLS = {"add": b"_Z3addPiS_S_m", "sub": b"sub", "noargs": b"_Z6noargsv", "bigargs": b"_ZN2ns3bigIdLi3EEEvT_"}
SIZE = 64 << 20
WORK = Path(tempfile.mkdtemp())
EVERY_FLAG = [0, 1, 3, *(1 << bit for bit in range(1, 16)), 4 | 512, 4 | 1024, 2 | 8, 0xFFFC, 0xFFFE, 0xFFFF]


def call(name, *arguments):
    error, *results = getattr(cu, name)(*arguments)
    if error:
        raise RuntimeError(f"{name}: {error!r}")
    return results[0] if len(results) == 1 else results


def filled(structure, **fields):
    for name, value in fields.items():
        setattr(structure, name, value)
    return structure


(WORK / "k.cu").write_text(SOURCE)
subprocess.run(["nvcc", "-cubin", "-arch=native", "k.cu", "-o", "k.cubin"], cwd=WORK, check=True)
call("cuInit", 0)
CONTEXT = call("cuDevicePrimaryCtxRetain", 0)
call("cuCtxSetCurrent", CONTEXT)
MODULE = call("cuModuleLoad", bytes(WORK / "k.cubin"))
FUNCTIONS = {name: call("cuModuleGetFunction", MODULE, symbol) for name, symbol in SYMBOLS.items()}
PAGEABLE = ctypes.create_string_buffer(2 * SIZE)
MEMORY = {
    "device": int(call("cuMemAlloc", 2 * SIZE)),
    "pinned": int(call("cuMemAllocHost", 2 * SIZE)),
    "managed": int(call("cuMemAllocManaged", 2 * SIZE, 1)),
    "pooled": int(call("cuMemAllocAsync", 2 * SIZE, 0)),
    "pageable": ctypes.addressof(PAGEABLE),
}
call("cuCtxSynchronize")
EVENTS = [call("cuEventCreate", 0) for _ in range(2)]
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
ZEROS = ctypes.create_string_buffer(64)
ARGUMENTS = (ctypes.c_void_p * 8)(*[ctypes.addressof(ZEROS)] * 8)


def three(sizes):
    return [*sizes, 1, 1][:3] if isinstance(sizes, list) else [sizes, 1, 1]


def add_kernel(graph, node):
    params = filled(cu.CUDA_KERNEL_NODE_PARAMS(), func=FUNCTIONS[node["fn"]], sharedMemBytes=node.get("shared", 0))
    params.gridDimX, params.gridDimY, params.gridDimZ = three(node["grid"])
    params.blockDimX, params.blockDimY, params.blockDimZ = three(node["block"])
    params.kernelParams = ctypes.addressof(ARGUMENTS)
    added = call("cuGraphAddKernelNode", graph, None, 0, params)
    for name, attribute in (("cooperative", 2), ("cluster", 4), ("priority", 8)):
        if node.get(name):
            value = cu.CUkernelNodeAttrValue()
            if name == "cluster":
                value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = three(node[name])
            else:
                setattr(value, name, int(node[name]))
            call("cuGraphKernelNodeSetAttribute", added, cu.CUkernelNodeAttrID(attribute), value)
    return added


def add_memcpy(graph, node, memory):
    params = filled(cu.CUDA_MEMCPY3D(), WidthInBytes=node["width"], Height=node["height"], Depth=node.get("depth", 1))
    for side, offset in (("dst", node["offset"]), ("src", 0 if node["src"] == "scratch" else SIZE)):
        host = node[side] in ("pinned", "pageable") and not node.get("unified")
        setattr(params, side + "MemoryType", cu.CUmemorytype(4 if node.get("unified") else 1 if host else 2))
        setattr(params, side + ("Host" if host else "Device"), memory[node[side]] + offset)
        setattr(params, side + "Pitch", node["pitch"])
        setattr(params, side + "Height", node.get("rows", 0))
    params.dstXInBytes, params.dstY = node.get("x", 0), node.get("y", 0)
    if node.get("array"):
        shape = filled(cu.CUDA_ARRAY_DESCRIPTOR(), Width=64, Height=64, Format=cu.CUarray_format(1), NumChannels=1)
        filled(params, dstMemoryType=cu.CUmemorytype(3), dstArray=call("cuArrayCreate", shape), dstDevice=0, dstPitch=0)
    return call("cuGraphAddMemcpyNode", graph, None, 0, params, CONTEXT)


def add_conditional(graph, node):
    params = filled(cu.CUgraphNodeParams(), type=cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL)
    mode = cu.CUgraphConditionalNodeType(["if", "while", "switch"].index(node["mode"]))
    handle = call("cuGraphConditionalHandleCreate", graph, CONTEXT, 0, 1)
    filled(params.conditional, handle=handle, type=mode, size=len(node["bodies"]), ctx=CONTEXT)
    added = call("cuGraphAddNode", graph, None, None, 0, params)
    return added, list(params.conditional.phGraph_out)


def add_leaf(graph, node, memory):
    kind = node["kind"]
    if kind == "kernel":
        return add_kernel(graph, node)
    if kind == "memcpy":
        return add_memcpy(graph, node, memory)
    if kind == "memset":
        params = filled(
            cu.CUDA_MEMSET_NODE_PARAMS(), dst=memory[node["dst"]] + node["offset"], elementSize=node["elem"]
        )
        filled(params, **{name: node[name] for name in ("pitch", "value", "width", "height")})
        return call("cuGraphAddMemsetNode", graph, None, 0, params, CONTEXT)
    if kind == "host":
        params = filled(cu.CUDA_HOST_NODE_PARAMS(), fn=ctypes.cast(CALLBACK, ctypes.c_void_p).value)
        return call("cuGraphAddHostNode", graph, None, 0, params)
    if kind in ("record", "wait"):
        return call(f"cuGraphAddEvent{kind.title()}Node", graph, None, 0, EVENTS[node["event"]])
    if kind == "alloc":
        params = filled(cu.CUDA_MEM_ALLOC_NODE_PARAMS(), bytesize=node["size"])
        params.poolProps.allocType = cu.CUmemAllocationType(1)
        params.poolProps.location.type = cu.CUmemLocationType(1)
        added = call("cuGraphAddMemAllocNode", graph, None, 0, params)
        memory["scratch"] = int(params.dptr)
        return added
    if kind == "free":
        return call("cuGraphAddMemFreeNode", graph, None, 0, memory["scratch"])
    if kind == "batch":
        write = cu.CUstreamBatchMemOpParams()
        filled(write.writeValue, operation=cu.CUstreamBatchMemOpType(2), address=memory["device"], value=7)
        params = filled(cu.CUDA_BATCH_MEM_OP_NODE_PARAMS(), ctx=CONTEXT, count=1, paramArray=[write])
        return call("cuGraphAddBatchMemOpNode", graph, None, 0, params)
    return call("cuGraphAddEmptyNode", graph, None, 0)


def build(described, graph=None):
    """The graph, and the path of each of its nodes by handle."""
    graph, nodes, paths, memory = graph or call("cuGraphCreate", 0), [], {}, dict(MEMORY)
    for index, node in enumerate(described["nodes"]):
        if node["kind"] == "child":
            nodes.append(call("cuGraphAddChildGraphNode", graph, None, 0, build(node["graph"])[0]))
            paths |= child_paths(nodes[-1], [index])
        elif node["kind"] == "conditional":
            added, bodies = add_conditional(graph, node)
            nodes.append(added)
            for number, body in enumerate(bodies):
                inner = build(node["bodies"][number], body)[1]
                paths |= {handle: [index, number, *path] for handle, path in inner.items()}
        else:
            nodes.append(add_leaf(graph, node, memory))
        paths[int(nodes[-1])] = [index]
    for source, target in described["edges"]:
        call("cuGraphAddDependencies", graph, [nodes[source]], [nodes[target]], None, 1)
    for source, target in described.get("removed", ()):
        call("cuGraphRemoveDependencies", graph, [nodes[source]], [nodes[target]], None, 1)
    for index in described.get("destroyed", ()):
        call("cuGraphDestroyNode", nodes[index])
    return graph, paths | own_paths(graph, [])


def own_paths(graph, prefix):
    count = call("cuGraphGetNodes", graph, 0)[1]
    nodes = call("cuGraphGetNodes", graph, count)[0] if count else []
    return {int(node): [*prefix, index] for index, node in enumerate(nodes)}


def child_paths(node, prefix):
    paths = own_paths(call("cuGraphChildGraphNodeGetGraph", node), prefix)
    for handle, path in list(paths.items()):
        if call("cuGraphNodeGetType", handle) == cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_GRAPH:
            paths |= child_paths(handle, path)
    return paths


def capture(seed):
    """Work on three streams that fork and join at random, so that exits are not in creation order."""
    choose, streams = random.Random(seed), [call("cuStreamCreate", 1) for _ in range(3)]

    def follow(later, earlier):
        call("cuEventRecord", EVENTS[0], earlier)
        call("cuStreamWaitEvent", later, EVENTS[0], 0)

    call("cuStreamBeginCapture", streams[0], cu.CUstreamCaptureMode(0))
    for stream in streams[1:]:
        follow(stream, streams[0])
    for _ in range(5):
        stream = choose.choice(streams)
        if choose.random() < 0.3:
            follow(stream, choose.choice(streams))
        if choose.random() < 0.3:
            call("cuMemsetD8Async", MEMORY["device"], 1, 64, stream)
        else:
            call("cuLaunchKernel", FUNCTIONS["noargs"], 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)
    for stream in streams[1:]:
        follow(streams[0], stream)
    graph = call("cuStreamEndCapture", streams[0])
    return graph, own_paths(graph, [])


def dumps(graph, flags):
    texts = {}
    for flag in flags:
        call("cuGraphDebugDotPrint", graph, bytes(WORK / "g.dot"), flag)
        texts[flag] = (WORK / "g.dot").read_text()
    return texts


def record(name, old, new, flags):
    (old, _), (new, paths) = (capture(side) if isinstance(side, int) else build(side) for side in (old, new))
    case = {"name": name, "old": dumps(old, flags), "new": dumps(new, flags)}
    info = (ctypes.c_uint64 * 3)()
    executable = call("cuGraphInstantiate", old, 0)
    update = ctypes.CDLL("libcuda.so.1").cuGraphExecUpdate_v2
    update(ctypes.c_void_p(int(executable)), ctypes.c_void_p(int(new)), info)
    call("cuGraphExecDestroy", executable)
    return case | {"result": info[0] & 0xFFFFFFFF, "path": paths.get(info[1]), "from_path": paths.get(info[2])}


def chain(*nodes, **more):
    return {"nodes": nodes, "edges": [(index - 1, index) for index in range(1, len(nodes))]} | more


def cases():
    kernel = {"kind": "kernel", "fn": "bigargs", "grid": [4, 2], "block": [8, 4, 2], "shared": 64}
    fill = {
        "kind": "memset",
        "dst": "device",
        "offset": 0,
        "elem": 4,
        "value": 200,
        "width": 16,
        "height": 1,
        "pitch": 0,
    }
    copy = {"kind": "memcpy", "dst": "device", "src": "pinned", "offset": 0, "width": 64, "height": 1, "pitch": 0}
    rows, empty, alloc = {"height": 4, "pitch": 128}, {"kind": "empty"}, {"kind": "alloc", "size": 4096}
    copies = [
        copy, copy | rows, copy | rows | {"offset": 512}, copy | rows | {"x": 8, "y": 4}, copy | {"unified": True},
        copy | rows | {"depth": 2, "rows": 8}, copy | {"src": "pageable"}, copy | {"src": "managed"},
        copy | {"src": "pooled"}, copy | {"src": "device"}, copy | {"dst": "pinned", "src": "device"},
        copy | {"dst": "pinned", "src": "device", "unified": True}, copy | rows | {"array": True},
    ]  # fmt: skip
    kernels = [kernel, kernel | {"cooperative": True}, kernel | {"priority": -1}, kernel | {"cluster": 2}]
    fills = [fill, fill | rows, fill | rows | {"width": 8}, fill | {"dst": "pinned", "elem": 1}]
    child = {"kind": "child", "graph": chain(fill, {"kind": "child", "graph": chain(kernel)})}

    def branch(mode, *bodies):
        return {"kind": "conditional", "mode": mode, "bodies": [chain(*body) for body in bodies]}

    branches = [
        branch("if", [kernel]), branch("if", [fill]), branch("if", [kernel], [fill]), branch("while", [kernel]),
        branch("switch", [kernel], [], [fill, kernel]), branch("switch", [kernel], [], [fill, kernels[1]]),
        branch("while", [branch("if", [child])]),
    ]  # fmt: skip
    others = [empty, {"kind": "host"}, {"kind": "record", "event": 0}, {"kind": "wait", "event": 1}, {"kind": "batch"}]
    scratch = [alloc, copy | {"src": "scratch"}, fill | {"dst": "scratch"}, {"kind": "free"}]
    every = chain(*kernels, *fills, *copies, *others, child, {"kind": "child", "graph": chain()})
    yield "every-node", every, every, EVERY_FLAG
    yield "every-conditional", chain(*branches), chain(*branches), EVERY_FLAG
    yield "scratch", chain(*scratch), chain(alloc | {"size": 8192}, *scratch[1:]), EVERY_FLAG
    yield "scratch-to-plain", chain(*scratch), chain(alloc, copy | {"src": "device"}, *scratch[2:]), (0, 1, 3)
    yield "no-nodes", chain(), chain(), (0, 1)
    for group, nodes in {"kernel": kernels, "memset": fills, "memcpy": copies, "conditional": branches}.items():
        for a, old in enumerate(nodes):
            for b, new in enumerate(nodes):
                yield f"{group}-{a}-{b}", chain(empty, old), chain(empty, new), (0, 1, 3)
    loose = {"nodes": [kernel, fill, copy], "edges": []}
    yield "removed-edge", loose, loose | {"edges": [(0, 2)], "removed": [(0, 2)]}, (0, 1, 16384)
    yield "destroyed-node", chain(kernel, fill), chain(empty, kernel, copy, destroyed=[0]), (0, 1)
    for seed in range(40):
        yield f"captured-{seed}", seed // 2, seed, (0, 1)
    with gzip.open(Path(__file__).parents[2] / "update/data/cuda.jsonl.gz", "rt") as file:
        for number, line in enumerate(file):
            if number % 32 == 0:
                yield f"recorded-{number}", json.loads(line)["old"], json.loads(line)["new"], (0, 1)


with gzip.open(sys.argv[1], "wt") as output:
    for described_case in cases():
        try:
            print(json.dumps(record(*described_case)), file=output, flush=True)
        except Exception:
            print(described_case[0], traceback.format_exc(limit=-2), file=sys.stderr)
