// The floor: the same driver calls from C++. The harness loads this as a library, so that it can take turns with the
// others on one context. Every loop is in here.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                             \
  if (CUresult status = (call)) {                               \
    std::fprintf(stderr, "%s failed with %d\n", #call, status); \
    std::exit(1);                                               \
  }

constexpr unsigned kThreads = 32;

struct Chain {
  CUfunction step;
  CUstream stream;
  CUdeviceptr y, x, inputs[2];
  unsigned a = 1, b = 0;
  void* arguments[4] = {&y, &x, &a, &b};
  CUDA_KERNEL_NODE_PARAMS params = {};
  std::vector<CUgraphNode> nodes;
  CUgraph graph;
  CUgraphExec exec;
};

static CUgraph build_graph(Chain* chain, unsigned a, CUgraphNode* handles) {
  CUgraph graph;
  CUgraphNode last = nullptr, node;
  chain->a = a;
  CHECK(cuGraphCreate(&graph, 0));
  for (size_t index = 0; index < chain->nodes.size(); ++index, last = node) {
    CHECK(cuGraphAddKernelNode(&node, graph, last ? &last : nullptr, last ? 1 : 0, &chain->params));
    if (handles) handles[index] = node;
  }
  return graph;
}

static CUgraphExec instantiate_graph(CUgraph graph) {
  CUgraphExec exec;
  CHECK(cuGraphInstantiate(&exec, graph, 0));
  return exec;
}

template <class Work>
static CUgraphExec capture(CUstream stream, Work work) {
  CUgraph graph;
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  work();
  CHECK(cuStreamEndCapture(stream, &graph));
  CUgraphExec exec = instantiate_graph(graph);
  CHECK(cuGraphDestroy(graph));
  return exec;
}

static void set_middle(Chain* chain) {
  CHECK(cuGraphExecKernelNodeSetParams(chain->exec, chain->nodes[chain->nodes.size() / 2], &chain->params));
}

extern "C" {

Chain* create(CUfunction step, CUstream stream, CUdeviceptr y, CUdeviceptr x, CUdeviceptr other_x, size_t nodes) {
  auto* chain = new Chain{step, stream, y, x, {x, other_x}};
  chain->params = {step, 1, 1, 1, kThreads, 1, 1, 0, chain->arguments};
  chain->nodes.resize(nodes);
  chain->graph = build_graph(chain, 1, chain->nodes.data());
  chain->exec = instantiate_graph(chain->graph);
  return chain;
}

void destroy_graph(CUgraph graph) { CHECK(cuGraphDestroy(graph)); }
void destroy_executable(CUgraphExec exec) { CHECK(cuGraphExecDestroy(exec)); }

void destroy(Chain* chain) {
  destroy_executable(chain->exec);
  destroy_graph(chain->graph);
  delete chain;
}

void launch(Chain* chain, size_t times) {
  while (times--) CHECK(cuGraphLaunch(chain->exec, chain->stream));
}

void set_one(Chain* chain, size_t first, size_t end) {
  for (chain->b = first; chain->b < end; ++chain->b) set_middle(chain);
  chain->b = 0;
}

void set_buffer(Chain* chain, const char* picks, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    chain->x = chain->inputs[int(picks[index])];
    set_middle(chain);
  }
  chain->x = chain->inputs[0];
}

void set_all(Chain* chain, size_t first, size_t end) {
  for (chain->a = first; chain->a < end; ++chain->a)
    for (CUgraphNode node : chain->nodes) CHECK(cuGraphExecKernelNodeSetParams(chain->exec, node, &chain->params));
  chain->a = 1;
}

CUgraph build(Chain* chain, size_t a) { return build_graph(chain, a, nullptr); }
CUgraphExec instantiate(CUgraph graph) { return instantiate_graph(graph); }

void update_executable(CUgraphExec exec, CUgraph graph) {
  CUgraphExecUpdateResultInfo info;
  CHECK(cuGraphExecUpdate(exec, graph, &info));
}

void update(Chain* chain, CUgraph graph) { update_executable(chain->exec, graph); }

// Kernel `i` works on `y` plus `i` strides, with `a` = 1 and `b` = `i`.
CUgraphExec capture_kernels(CUfunction step, CUstream stream, CUdeviceptr y, CUdeviceptr x, size_t count,
                            size_t stride) {
  return capture(stream, [&] {
    for (unsigned a = 1, b = 0; b < count; ++b, y += stride) {
      void* arguments[] = {&y, &x, &a, &b};
      CHECK(cuLaunchKernel(step, 1, 1, 1, kThreads, 1, 1, 0, stream, arguments, nullptr));
    }
  });
}

// Row `i` of `src` goes to row `count - 1 - i` of `dst`.
CUgraphExec capture_copies(CUstream stream, CUdeviceptr dst, CUdeviceptr src, size_t bytes, size_t count) {
  return capture(stream, [&] {
    for (size_t row = 0; row < count; ++row)
      CHECK(cuMemcpyDtoDAsync(dst + (count - 1 - row) * bytes, src + row * bytes, bytes, stream));
  });
}

// All that an import must ask the driver: nodes, edges, and each kernel's parameters and ten attributes.
size_t read_graph(CUgraph graph) {
  size_t count = 0, edges = 0;
  CHECK(cuGraphGetNodes(graph, nullptr, &count));
  CHECK(cuGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges));
  std::vector<CUgraphNode> nodes(count), sources(edges), targets(edges);
  std::vector<CUgraphEdgeData> kinds(edges);
  CHECK(cuGraphGetNodes(graph, nodes.data(), &count));
  CHECK(cuGraphGetEdges(graph, sources.data(), targets.data(), kinds.data(), &edges));
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type;
    CUDA_KERNEL_NODE_PARAMS params;
    CUkernelNodeAttrValue value;
    CHECK(cuGraphNodeGetType(node, &type));
    if (type != CU_GRAPH_NODE_TYPE_KERNEL) continue;
    CHECK(cuGraphKernelNodeGetParams(node, &params));
    for (int id : {1, 2, 4, 5, 8, 9, 10, 11, 13, 14}) cuGraphKernelNodeGetAttribute(node, CUkernelNodeAttrID(id), &value);
  }
  return count;
}

// Sets one captured kernel again and again, with the lowest bit of a 4-byte member of one argument flipped each time.
void set_captured(CUgraphExec exec, CUgraph graph, size_t index, size_t argument, size_t offset, size_t times) {
  size_t count = index + 1;
  std::vector<CUgraphNode> nodes(count);
  CUDA_KERNEL_NODE_PARAMS params;
  CHECK(cuGraphGetNodes(graph, nodes.data(), &count));
  CHECK(cuGraphKernelNodeGetParams(nodes[index], &params));
  while (times--) {
    static_cast<char*>(params.kernelParams[argument])[offset] ^= 1;
    CHECK(cuGraphExecKernelNodeSetParams(exec, nodes[index], &params));
  }
}

void launch_to_finish(CUgraphExec exec, CUstream stream) {
  CHECK(cuGraphLaunch(exec, stream));
  CHECK(cuStreamSynchronize(stream));
}

}  // extern "C"
