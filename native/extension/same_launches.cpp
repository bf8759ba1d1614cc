// Telling quickly that a graph was built again with other numbers, which is the commonest update.
#include "fields.h"

namespace {

struct {
  Field kernel{"kernel"}, config{"config"}, places{"places"}, values{"values"}, params{"params"};
  Field source{"source"}, touches{"touches"};
} launch;
Field device_updatable{"device_updatable"}, allocation{"allocation"}, closed{"closed"};

bool is_plain(PyObject* op) {
  return launch.places(op) && !Py_SIZE(launch.params(op)) && launch.source(op) == Py_None && launch.touches(op) == Py_None &&
         device_updatable(launch.config(op)) == Py_False;
}

bool is_same(PyObject* old, PyObject* op) {
  if (!is_plain(old) || !is_plain(op) || launch.kernel(old) != launch.kernel(op) || launch.config(old) != launch.config(op) ||
      launch.places(old) != launch.places(op))
    return false;
  PyObject *before = launch.values(old), *values = launch.values(op);
  for (Py_ssize_t place = 0; place < Py_SIZE(values); ++place) {
    PyObject* memory = allocation(PyTuple_GetItem(values, place));
    if (memory != allocation(PyTuple_GetItem(before, place)) || (memory && closed(memory) != Py_False)) return false;
  }
  return true;
}

}  // namespace

// same_launches(old_ops, new_ops): whether each pair is one written kernel with one configuration and no parameter,
// and with buffers of the same open allocations at the same places.
PyObject* same_launches(PyObject*, PyObject* arguments) {
  PyObject *old_ops, *new_ops;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &old_ops, &PyTuple_Type, &new_ops)) return nullptr;
  bool same = Py_SIZE(old_ops) == Py_SIZE(new_ops);
  for (Py_ssize_t index = 0; same && index < Py_SIZE(new_ops); ++index)
    same = is_same(PyTuple_GetItem(old_ops, index), PyTuple_GetItem(new_ops, index));
  return PyErr_Occurred() ? nullptr : PyBool_FromLong(same);
}
