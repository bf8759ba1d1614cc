// What is particular to recording one of AMD's graphs.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "abi.h"
#include "graphs.h"
#include "hip_arguments.h"
#include "hip_devices.h"

namespace {

void add_memory(Recorder& recorder, Word address) {
  Word attributes[2 * abi::kHipPointerAttributesSize / sizeof(Word)] = {}, range[2] = {};
  if (!address || !recorder.succeeds("PointerGetAttributes", attributes, address)) return;
  recorder.message.add("PointerGetAttributes", address, 0, attributes, abi::kHipPointerAttributesSize);
  recorder.succeeds("MemGetAddressRange", &range[0], &range[1], address);
  recorder.message.add("MemGetAddressRange", address, 0, range, sizeof range);
}

// Before HIP 7, only a dump shows the addresses of a 1D copy. So every number there that may be one is asked about.
void add_dump(Recorder& recorder, Word graph) {
  recorder.succeeds("GraphDebugDotPrint", graph, recorder.message.scratch_file(), abi::kHipCopiesDump);
  if (FILE* dump = fopen(recorder.message.scratch_file(), "re")) {
    for (int before = 0, next; (next = getc_unlocked(dump)) != EOF; before = next) {
      Word address;
      if (before == '0' && next == 'x' && fscanf(dump, "%lx", &address) == 1) add_memory(recorder, address);
    }
    fclose(dump);
  }
  recorder.message.add_scratch_file("GraphDebugDotPrint", graph, abi::kHipCopiesDump);
}

void add_bound(Recorder& recorder, Word function) {
  if (int bound = 0; recorder.succeeds("FuncGetAttribute", &bound, abi::kHipMaxThreads, function)) {
    recorder.message.add("FuncGetAttribute", function, abi::kHipMaxThreads, &bound, sizeof bound);
  }
}

// A node holds either a module's function, which belongs to one device, or the host's stub for a kernel that is linked
// in. Returns the count and sizes of its arguments, if the node lists them apart.
const Word* add_function(Recorder& recorder, const abi::HipKernelParams& params) {
  int current = 0, devices = 0, device = device_of(params.function);
  recorder.succeeds("GetDevice", &current);
  recorder.succeeds("GetDeviceCount", &devices);
  Word loaded = params.function;
  if (Word linked = 0; recorder.succeeds("GetFuncBySymbol", &linked, params.function)) {
    recorder.message.add("GetFuncBySymbol", params.function, 0, &linked, sizeof linked);
    loaded = linked, device = current;
  }
  if (devices == 1) device = current;
  if (device == kUnknownDevice) return nullptr;
  if (device != current) recorder.succeeds("SetDevice", device);
  add_bound(recorder, loaded);
  const Word* sizes = params.arguments ? measure_arguments(recorder, params) : nullptr;
  if (sizes) recorder.message.add("argument sizes", params.function, 0, sizes + 1, sizes[0] * sizeof(Word));
  if (device != current) recorder.succeeds("SetDevice", current);
  return sizes;
}

void add_kernel(Recorder& recorder, Word node) {
  constexpr Word kNoSizes = 1;
  abi::HipKernelParams params = {};
  if (!recorder.get("GraphKernelNodeGetParams", node, params)) return;
  Word& sizes = recorder.functions[params.function];
  if (!sizes || (sizes == kNoSizes && params.arguments)) sizes = Word(add_function(recorder, params));
  if (!sizes) sizes = kNoSizes;
  if (!params.arguments) {
    recorder.add_argument_block(node, params.extra, abi::kHipExtraEnd);
  } else if (sizes != kNoSizes) {
    recorder.add_arguments(node, params.arguments, reinterpret_cast<Word*>(sizes));
  }
  recorder.get_attribute(node, abi::kCooperative);
}

void add_level(Recorder& recorder, Word graph) {
  const Word* nodes = recorder.get_list("GraphGetNodes", graph);
  if (nodes[0]) add_dump(recorder, graph);
  for (const Word* node = nodes + 1; node <= nodes + nodes[0]; node++) {
    recorder.get_list("GraphNodeGetDependencies", *node);
    int type = recorder.add_node(*node, add_level);
    if (type == abi::kKernel) add_kernel(recorder, *node);
    if (abi::HipMemsetParams fill = {}; type == abi::kMemset && recorder.get("GraphMemsetNodeGetParams", *node, fill)) {
      add_memory(recorder, fill.address);
    }
    bool copies = type == abi::kMemcpy || type == abi::kHipMemcpyFromSymbol || type == abi::kHipMemcpyToSymbol;
    if (abi::HipCopyParams copy = {}; copies && recorder.get("GraphMemcpyNodeGetParams", *node, copy)) {
      for (auto& side : copy.sides) add_memory(recorder, side.address + abi::start_of(side));
    }
  }
}

struct Job {
  Recorder& recorder;
  Word graph;
  int device;
};

void* record(void* argument) {
  auto& [recorder, graph, device] = *static_cast<Job*>(argument);
  int version = 0, mode = abi::kRelaxedCapture;
  recorder.succeeds("RuntimeGetVersion", &version);
  recorder.message.add_number("version", version);
  recorder.message.add_number("device", device_of(graph) == kUnknownDevice ? device : device_of(graph));
  recorder.succeeds("ThreadExchangeStreamCaptureMode", &mode);
  add_level(recorder, graph);
  recorder.succeeds("ThreadExchangeStreamCaptureMode", &mode);
  recorder.succeeds("GetLastError");
  return nullptr;
}

void* record_on_new_thread(void* argument) {
  Job& job = *static_cast<Job*>(argument);
  job.recorder.succeeds("SetDevice", job.device);
  return record(argument);
}

}  // namespace

// Getters that fail set the thread's last error. If the program has yet to collect one, another thread asks.
void add_hip_graph(Recorder& recorder, Word graph) {
  bool error_pending = !recorder.succeeds("PeekAtLastError");
  Job job{recorder, graph, 0};
  recorder.succeeds("GetDevice", &job.device);
  if (!error_pending) {
    record(&job);
  } else if (pthread_t thread; !pthread_create(&thread, nullptr, record_on_new_thread, &job)) {
    pthread_join(thread, nullptr);
  }
}
