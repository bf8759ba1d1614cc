#include "graphs.h"

#include <cstring>

#include "abi.h"

void add_graph(Message& message, Driver driver, Word graph) {
  Recorder recorder(message, driver);
  message.add_number("graph", graph);
  if (graph) (driver.vendor == Vendor::cuda ? add_cuda_graph : add_hip_graph)(recorder, graph);
}

// Names are literals, so their addresses tell them apart.
void* Recorder::find(const char* name) {
  for (auto& row : found_) {
    if (!row.name) row = {name, driver.find(name)};
    if (row.name == name) return row.function;
  }
  return driver.find(name);
}

const Word* Recorder::get_list(const char* name, Word subject) {
  static const Word none = 0;
  size_t count = 0;
  Word* list = succeeds(name, subject, nullptr, &count) ? message.allocate(count + 1) : nullptr;
  if (!list || (count && !succeeds(name, subject, list + 1, &count))) return &none;
  message.add(name, subject, 0, list + 1, count * sizeof(Word));
  list[0] = count;
  return list;
}

// Most are zeros, which is also how one that is missing is read.
void Recorder::get_attribute(Word node, int attribute) {
  alignas(Word) char value[abi::kAttributeSize] = {}, zeros[abi::kAttributeSize] = {};
  if (succeeds("GraphKernelNodeGetAttribute", node, attribute, value) && memcmp(value, zeros, sizeof value)) {
    message.add("GraphKernelNodeGetAttribute", node, attribute, value, sizeof value);
  }
}

void Recorder::get_dump(Word graph, Word flags) {
  succeeds("GraphDebugDotPrint", graph, message.scratch_file(), flags);
  message.add_scratch_file("GraphDebugDotPrint", graph, flags);
}

void Recorder::add_arguments(Word node, void** arguments, const Word* sizes) {
  for (Word index = 0; sizes && index < sizes[0]; index++) {
    message.add("argument", node, index, arguments[index], sizes[index + 1]);
  }
}

void Recorder::add_argument_block(Word node, const Word* extra, Word end_mark) {
  Word block = 0, size = 0;
  for (; extra && extra[0] != end_mark; extra += 2) {
    if (extra[0] == abi::kExtraBuffer) block = extra[1];
    if (extra[0] == abi::kExtraSize) size = *reinterpret_cast<size_t*>(extra[1]);
  }
  if (block) message.add("arguments", node, 0, reinterpret_cast<void*>(block), size);
}

int Recorder::add_node(Word node, void (*add_child)(Recorder&, Word graph)) {
  int type = -1;
  Word handle = 0, host[abi::kHostParamsSize / sizeof(Word)] = {}, alloc[abi::kAllocParamsSize / sizeof(Word)] = {};
  get("GraphNodeGetType", node, type);
  if (type == abi::kHost) get("GraphHostNodeGetParams", node, host);
  if (type == abi::kWait) get("GraphEventWaitNodeGetEvent", node, handle);
  if (type == abi::kRecord) get("GraphEventRecordNodeGetEvent", node, handle);
  if (type == abi::kAlloc) get("GraphMemAllocNodeGetParams", node, alloc);
  if (type == abi::kFree) get("GraphMemFreeNodeGetParams", node, handle);
  if (type == abi::kChild && get("GraphChildGraphNodeGetGraph", node, handle)) add_child(*this, handle);
  return type;
}
