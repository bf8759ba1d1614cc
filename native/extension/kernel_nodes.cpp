// Gives the driver many plain kernel nodes, or their new arguments, and leaves all else to Python.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "fields.h"

static Field kernel_of{"kernel"}, config_of{"config"}, packed_of{"packed"};

// The driver's parameter struct for each launch in turn, with its arguments given as one block through `extra`.
class KernelParams {
 public:
  // `prototype_of(kernel, config)` gives the vendor's struct as bytes, or None if the launch is not plain.
  KernelParams(PyObject* prototype_of, size_t extra_offset, uintptr_t end_mark)
      : prototype_of_(prototype_of), extra_offset_(extra_offset), end_mark_(end_mark) {}
  KernelParams(const KernelParams&) = delete;  // it points into itself

  // Null if the launch is not plain, or with an exception set. It lasts until the next call.
  const void* of(PyObject* op) {
    PyObject *kernel = kernel_of(op), *config = config_of(op);
    Reference& prototype = prototypes_[{kernel, config}];
    if (!prototype) prototype.reset(PyObject_CallFunctionObjArgs(prototype_of_, kernel, config, nullptr));
    char *fields, *block;
    Py_ssize_t fields_size, size;
    if (!prototype || prototype.get() == Py_None || PyBytes_AsStringAndSize(packed_of(op), &block, &size) < 0 ||
        PyBytes_AsStringAndSize(prototype.get(), &fields, &fields_size) < 0)
      return nullptr;
    if (size_t(fields_size) > sizeof fields_ || extra_offset_ + sizeof(void*) > sizeof fields_)
      return PyErr_Format(PyExc_TypeError, "expected the bytes of a kernel parameter struct");
    std::memcpy(fields_, fields, fields_size);
    size_ = size;
    const uintptr_t extra[] = {kExtraBuffer, uintptr_t(block), kExtraSize, uintptr_t(&size_), end_mark_};
    std::memcpy(extra_, extra, sizeof extra);
    const void* list = extra_;
    std::memcpy(fields_ + extra_offset_, &list, sizeof list);
    return fields_;
  }

 private:
  PyObject* prototype_of_;
  size_t extra_offset_;
  uintptr_t end_mark_;
  std::map<std::pair<PyObject*, PyObject*>, Reference> prototypes_;  // the ops keep the keys alive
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

  Reference handles(PyList_New(PyTuple_Size(ops)));
  if (!handles) return nullptr;
  KernelParams params(prototype_of, extra_offset, end_mark);
  std::vector<uintptr_t> after;
  Py_ssize_t edges_added = 0;
  for (Py_ssize_t index = 0; index < PyTuple_Size(ops); ++index) {
    PyObject* op = PyTuple_GetItem(ops, index);
    uintptr_t node = 0;
    const void* plain = reinterpret_cast<PyObject*>(Py_TYPE(op)) == kernel_type ? params.of(op) : nullptr;
    after.clear();
    for (Py_ssize_t edge = edges_added; plain && edge < edges && number_at(targets, edge) == index; ++edge) {
      const Py_ssize_t source = number_at(sources, edge);
      if (source < 0 || source >= index) break;
      after.push_back(PyLong_AsUnsignedLongLong(PyList_GetItem(handles.get(), source)));
    }
    if (PyErr_Occurred()) return nullptr;
    if (plain && !driver(add_kernel_node, &node, graph, after.empty() ? nullptr : after.data(), after.size(), plain))
      edges_added += after.size();
    else
      node = 0;  // Python adds it, and reports any failure
    PyObject* handle = node ? PyLong_FromUnsignedLongLong(node) : PyObject_CallFunction(add_in_python, "n", index);
    if (!handle) return nullptr;
    PyList_SetItem(handles.get(), index, handle);
  }
  return Py_BuildValue("On", handles.get(), edges_added);
}

// set_arguments(set_kernel_node, extra_offset, end_mark, get_context, set_context, context, executable, handles, old_ops,
//               new_ops, kernel_type, prototype_of) sets each kernel node whose bytes differ. It returns whether it could.
PyObject* set_arguments(PyObject*, PyObject* arguments) {
  unsigned long long set_kernel_node, extra_offset, end_mark, get_context, set_context, context, executable;
  PyObject *handles, *old_ops, *new_ops, *kernel_type, *prototype_of;
  if (!PyArg_ParseTuple(arguments, "KKKKKKKO!O!O!OO", &set_kernel_node, &extra_offset, &end_mark, &get_context, &set_context,
                        &context, &executable, &PyList_Type, &handles, &PyTuple_Type, &old_ops, &PyTuple_Type, &new_ops,
                        &kernel_type, &prototype_of))
    return nullptr;
  const Current current(get_context, set_context, context);
  KernelParams params(prototype_of, extra_offset, end_mark);
  for (Py_ssize_t index = 0; index < PyTuple_Size(new_ops); ++index) {
    PyObject *op = PyTuple_GetItem(new_ops, index), *before = packed_of(PyTuple_GetItem(old_ops, index));
    if (reinterpret_cast<PyObject*>(Py_TYPE(op)) != kernel_type) continue;
    if (before && PyObject_RichCompareBool(before, packed_of(op), Py_EQ) > 0) continue;
    const void* plain = PyErr_Occurred() ? nullptr : params.of(op);
    PyObject* handle = plain ? PyList_GetItem(handles, index) : nullptr;
    if (!handle || driver(set_kernel_node, executable, PyLong_AsUnsignedLongLongMask(handle), plain))
      return PyErr_Occurred() ? nullptr : PyBool_FromLong(false);
  }
  return PyBool_FromLong(true);
}
