// Reading and writing the fields of Python classes that have __slots__, with no lookup by name after the first.
#pragma once

#include "common.h"
// It needs Python.h first.
#include <structmember.h>

#define NAME(text) ([] { static PyObject* const name = PyUnicode_InternFromString(text); return name; }())

inline Reference held(PyObject* object) { return Reference(object ? Py_NewRef(object) : nullptr); }
inline Py_ssize_t number(PyObject* integer) { return PyLong_AsSsize_t(integer); }
inline Py_ssize_t number_at(PyObject* tuple, Py_ssize_t place) { return number(PyTuple_GetItem(tuple, place)); }

inline PyMemberDef* slots_of(PyTypeObject* type) { return static_cast<PyMemberDef*>(PyType_GetSlot(type, Py_tp_members)); }

inline PyObject*& slot_at(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

// A slot, by name. Only an object's own class is searched, so an instance of a subclass lacks the field.
class Field {
 public:
  constexpr Field(const char* name) : name_(name) {}

  // A borrowed reference. Null, with no exception set, if `object` is null or lacks the field.
  PyObject* operator()(PyObject* object) { return object && is_in(object) ? slot_at(object, offset_) : nullptr; }

  // `object` must have the field, with a value.
  void set(PyObject* object, PyObject* value) {
    if (!is_in(object)) return;
    Reference old(slot_at(object, offset_));
    slot_at(object, offset_) = Py_NewRef(value);
  }

 private:
  bool is_in(PyObject* object) { return Py_TYPE(object) == type_ || find_in(Py_TYPE(object)); }

  bool find_in(PyTypeObject* type) {
    for (PyMemberDef* slot = slots_of(type); slot && slot->name; ++slot)
      if (slot->type == T_OBJECT_EX && !std::strcmp(slot->name, name_)) {
        Py_INCREF(reinterpret_cast<PyObject*>(type));  // so that no other class gets its address
        return type_ = type, offset_ = slot->offset, true;
      }
    return false;
  }

  const char* name_;
  PyTypeObject* type_ = nullptr;
  Py_ssize_t offset_ = 0;
};

// An instance with None in every slot, made without calling __init__.
inline Reference blank(PyObject* type) {
  auto* kind = reinterpret_cast<PyTypeObject*>(type);
  Reference object(PyType_GenericAlloc(kind, 0));
  for (PyMemberDef* slot = slots_of(kind); object && slot && slot->name; ++slot)
    if (slot->type == T_OBJECT_EX) slot_at(object.get(), slot->offset) = none();
  return object;
}
