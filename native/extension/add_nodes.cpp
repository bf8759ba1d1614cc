// Adds plain kernel nodes directly, and hands every other node back to Python.
#include <map>
#include <utility>

#include "common.h"

using AddKernelNode = int (*)(uintptr_t* node, uintptr_t graph, const void* after, size_t count, const void* params);

// add_nodes(add_kernel_node, extra_offset, end_mark, graph, ops, kernel_type, prototype_of, add_in_python)
PyObject* add_nodes(PyObject*, PyObject* arguments) {
  unsigned long long add_kernel_node, extra_offset, end_mark, graph;
  PyObject *ops, *kernel_type, *prototype_of, *add_in_python;
  if (!PyArg_ParseTuple(arguments, "KKKKO!OOO", &add_kernel_node, &extra_offset, &end_mark, &graph, &PyTuple_Type, &ops,
                        &kernel_type, &prototype_of, &add_in_python))
    return nullptr;
  static PyObject* const kernel_name = PyUnicode_InternFromString("kernel");
  static PyObject* const config_name = PyUnicode_InternFromString("config");
  static PyObject* const packed_name = PyUnicode_InternFromString("packed");

  Reference handles(PyList_New(PyTuple_GET_SIZE(ops)));
  if (!handles) return nullptr;
  std::map<std::pair<PyObject*, PyObject*>, Reference> prototypes;  // the ops keep the keys alive
  KernelParams params;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(ops); ++index) {
    PyObject* op = PyTuple_GET_ITEM(ops, index);
    uintptr_t node = 0;
    if (reinterpret_cast<PyObject*>(Py_TYPE(op)) == kernel_type) {
      Reference kernel(PyObject_GetAttr(op, kernel_name)), config(PyObject_GetAttr(op, config_name)),
          packed(PyObject_GetAttr(op, packed_name));
      char* block;
      Py_ssize_t size;
      if (!kernel || !config || !packed || PyBytes_AsStringAndSize(packed.get(), &block, &size) < 0) return nullptr;
      Reference& prototype = prototypes[{kernel.get(), config.get()}];
      if (!prototype) prototype.reset(PyObject_CallFunctionObjArgs(prototype_of, kernel.get(), config.get(), nullptr));
      if (!prototype) return nullptr;
      if (prototype.get() != Py_None) {
        if (!params.assign(prototype.get(), extra_offset, end_mark, block, size)) return nullptr;
        // After a failure Python makes the same call, and reports it.
        if (AddKernelNode(add_kernel_node)(&node, graph, nullptr, 0, params.get())) node = 0;
      }
    }
    PyObject* handle = node ? PyLong_FromUnsignedLongLong(node) : PyObject_CallFunction(add_in_python, "n", index);
    if (!handle) return nullptr;
    PyList_SET_ITEM(handles.get(), index, handle);
  }
  return handles.release();
}
