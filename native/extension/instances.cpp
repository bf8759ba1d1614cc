// Many objects of a class with __slots__, in a tenth of the time that its __init__ would take.
#include <vector>

#include "fields.h"

// instances(type, count, columns, constants) returns a tuple. A slot's values are a list in the dict `columns`, or one
// value in the dict `constants`, or else None.
PyObject* instances(PyObject*, PyObject* arguments) {
  PyObject *type, *columns, *constants;
  Py_ssize_t count;
  if (!PyArg_ParseTuple(arguments, "O!nO!O!", &PyType_Type, &type, &count, &PyDict_Type, &columns, &PyDict_Type, &constants))
    return nullptr;
  struct Filling {
    Py_ssize_t offset;
    Reference column, constant;
  };
  auto* kind = reinterpret_cast<PyTypeObject*>(type);
  std::vector<Filling> fillings;
  Py_ssize_t named = 0;
  for (PyMemberDef* slot = slots_of(kind); slot && slot->name; ++slot) {
    PyObject *column = PyDict_GetItemString(columns, slot->name), *constant = PyDict_GetItemString(constants, slot->name);
    named += column || constant;
    if (slot->type == T_OBJECT_EX) fillings.push_back({slot->offset, held(column), held(constant ? constant : Py_None)});
  }
  if (named != PyDict_Size(columns) + PyDict_Size(constants)) return PyErr_Format(PyExc_TypeError, "%R lacks a slot", type);
  Reference made(PyTuple_New(count));
  for (Py_ssize_t row = 0; made && row < count; ++row) {
    PyObject* object = PyType_GenericAlloc(kind, 0);
    if (!object || PyTuple_SetItem(made.get(), row, object) < 0) return nullptr;
    for (const auto& [offset, column, constant] : fillings)
      if (!(slot_at(object, offset) = Py_XNewRef(column ? PyList_GetItem(column.get(), row) : constant.get()))) return nullptr;
  }
  return made.release();
}
