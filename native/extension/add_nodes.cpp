// Adds plain kernel nodes directly, and hands every other node back to Python.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "fields.h"

// A kernel node's parameter struct, with its arguments given as one block through the `extra` list.
class KernelParams {
 public:
  KernelParams() = default;
  KernelParams(const KernelParams&) = delete;  // it points into itself

  // `prototype` is the vendor's struct as bytes. Returns false, with an exception set, if it is anything else.
  bool assign(PyObject* prototype, size_t extra_offset, uintptr_t end_mark, const void* arguments, size_t size) {
    if (!PyBytes_Check(prototype) || size_t(PyBytes_Size(prototype)) > sizeof fields_ ||
        extra_offset + sizeof(void*) > sizeof fields_) {
      PyErr_SetString(PyExc_TypeError, "expected the bytes of a kernel parameter struct");
      return false;
    }
    std::memcpy(fields_, PyBytes_AsString(prototype), PyBytes_Size(prototype));
    size_ = size;
    const uintptr_t extra[] = {kExtraBuffer, uintptr_t(arguments), kExtraSize, uintptr_t(&size_), end_mark};
    std::memcpy(extra_, extra, sizeof extra);
    const void* list = extra_;
    std::memcpy(fields_ + extra_offset, &list, sizeof list);
    return true;
  }

  const void* get() const { return fields_; }

 private:
  alignas(8) char fields_[72] = {};
  uintptr_t extra_[5] = {};
  size_t size_ = 0;
};

// add_nodes(add_kernel_node, extra_offset, end_mark, graph, ops, sources, targets, kernel_type, prototype_of,
//           add_in_python) returns the handles, and how many of the first edges it has added too.
// An edge is cheaper when it comes with its target, but only the next edge can, since their order matters.
PyObject* add_nodes(PyObject*, PyObject* arguments) {
  unsigned long long add_kernel_node, extra_offset, end_mark, graph;
  PyObject *ops, *sources, *targets, *kernel_type, *prototype_of, *add_in_python;
  if (!PyArg_ParseTuple(arguments, "KKKKO!O!O!OOO", &add_kernel_node, &extra_offset, &end_mark, &graph, &PyTuple_Type,
                        &ops, &PyTuple_Type, &sources, &PyTuple_Type, &targets, &kernel_type, &prototype_of,
                        &add_in_python))
    return nullptr;
  const Py_ssize_t edges = std::min(PyTuple_Size(sources), PyTuple_Size(targets));
  static Field kernel_of{"kernel"}, config_of{"config"}, packed_of{"packed"};

  Reference handles(PyList_New(PyTuple_Size(ops)));
  if (!handles) return nullptr;
  std::map<std::pair<PyObject*, PyObject*>, Reference> prototypes;  // the ops keep the keys alive
  KernelParams params;
  std::vector<uintptr_t> after;
  Py_ssize_t edges_added = 0;
  for (Py_ssize_t index = 0; index < PyTuple_Size(ops); ++index) {
    PyObject* op = PyTuple_GetItem(ops, index);
    uintptr_t node = 0;
    if (reinterpret_cast<PyObject*>(Py_TYPE(op)) == kernel_type) {
      PyObject *kernel = kernel_of(op), *config = config_of(op), *packed = packed_of(op);
      char* block;
      Py_ssize_t size;
      if (PyBytes_AsStringAndSize(packed, &block, &size) < 0) return nullptr;
      Reference& prototype = prototypes[{kernel, config}];
      if (!prototype) prototype.reset(PyObject_CallFunctionObjArgs(prototype_of, kernel, config, nullptr));
      if (!prototype) return nullptr;
      if (prototype.get() != Py_None) {
        if (!params.assign(prototype.get(), extra_offset, end_mark, block, size)) return nullptr;
        after.clear();
        for (Py_ssize_t edge = edges_added; edge < edges && number_at(targets, edge) == index; ++edge) {
          const Py_ssize_t source = number_at(sources, edge);
          if (source < 0 || source >= index) break;
          after.push_back(PyLong_AsUnsignedLongLong(PyList_GetItem(handles.get(), source)));
        }
        if (PyErr_Occurred()) return nullptr;
        if (driver(add_kernel_node, &node, graph, after.empty() ? nullptr : after.data(), after.size(), params.get()))
          node = 0;  // Python adds it again, and reports the failure
        else
          edges_added += after.size();
      }
    }
    PyObject* handle = node ? PyLong_FromUnsignedLongLong(node) : PyObject_CallFunction(add_in_python, "n", index);
    if (!handle) return nullptr;
    PyList_SetItem(handles.get(), index, handle);
  }
  return Py_BuildValue("On", handles.get(), edges_added);
}
