#include "buffers.h"

#include <structmember.h>

#include <algorithm>

namespace {

// Buffer and Allocation have __slots__, so a field is at a fixed offset.
PyObject *buffer_type, *capsule_function;
Py_ssize_t allocation_at, address_at, start_at, end_at, closed_at, owner_at, buffer_fields[3], allocation_fields[6];

bool find_offset(PyObject* type, const char* name, Py_ssize_t& offset) {
  auto* member = static_cast<PyMemberDef*>(PyType_GetSlot(reinterpret_cast<PyTypeObject*>(type), Py_tp_members));
  for (; member && member->name; ++member)
    if (!std::strcmp(member->name, name)) return offset = member->offset, true;
  PyErr_Format(PyExc_TypeError, "%R has no slot %s", type, name);
  return false;
}

PyObject* field(PyObject* object, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
}

unsigned long long number(PyObject* object, Py_ssize_t offset) {
  return PyLong_AsUnsignedLongLongMask(field(object, offset));
}

template <size_t count>
bool same_fields(PyObject* a, PyObject* b, const Py_ssize_t (&offsets)[count]) {
  return std::all_of(offsets, offsets + count, [&](Py_ssize_t at) {
    return field(a, at) == field(b, at) || PyObject_RichCompareBool(field(a, at), field(b, at), Py_EQ) > 0;
  });
}

struct Tensor {  // DLTensor
  unsigned long long data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  const long long *shape, *strides;
  unsigned long long byte_offset;
};

struct VersionedTensor {  // DLManagedTensorVersioned
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  Tensor tensor;
};

const Tensor* writable_tensor_in(PyObject* capsule) {
  constexpr uint64_t kReadOnly = 1;
  if (PyCapsule_IsValid(capsule, "dltensor")) return static_cast<Tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return nullptr;
  auto* managed = static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  return managed->major == 1 && !(managed->flags & kReadOnly) ? &managed->tensor : nullptr;
}

bool matches(const Tensor& tensor, const std::vector<long long>& form) {
  if (form.size() != 4 + 2 * size_t(tensor.ndim) || tensor.device_type != form[0] || tensor.device_id != form[1] ||
      tensor.code != form[2] || tensor.bits != form[3] || tensor.lanes != 1)
    return false;
  long long packed = 1;
  for (int axis = tensor.ndim; axis--; packed *= tensor.shape[axis]) {
    const long long count = tensor.shape[axis], stride = tensor.strides ? tensor.strides[axis] : packed;
    if (count != form[4 + axis] || (count > 1 && stride != form[4 + tensor.ndim + axis])) return false;
  }
  return true;
}

template <class T>
bool read_numbers(PyObject* sequence, std::vector<T>& numbers) {
  numbers.clear();
  for (Py_ssize_t index = 0, count = PySequence_Size(sequence); index < count; ++index)
    if (Reference item{PySequence_GetItem(sequence, index)}) numbers.push_back(PyLong_AsUnsignedLongLongMask(item.get()));
  return !PyErr_Occurred();
}

bool meets(const std::vector<unsigned long long>& starts, const std::vector<unsigned long long>& reaches,
           unsigned long long start, unsigned long long end) {
  const size_t before = std::lower_bound(starts.begin(), starts.end(), end) - starts.begin();
  return before && reaches[before - 1] > start;
}

}  // namespace

PyObject* know_buffers(PyObject*, PyObject* arguments) {
  PyObject *buffer, *allocation, *function;
  if (!PyArg_ParseTuple(arguments, "O!O!O", &PyType_Type, &buffer, &PyType_Type, &allocation, &function)) return nullptr;
  bool found = find_offset(buffer, "allocation", allocation_at) && find_offset(buffer, "address", address_at) &&
               find_offset(buffer, "start", start_at) && find_offset(buffer, "end", end_at) &&
               find_offset(allocation, "closed", closed_at) && find_offset(allocation, "owner", owner_at);
  Py_ssize_t* offset = buffer_fields;
  for (const char* name : {"dtype", "shape", "strides"}) found = found && find_offset(buffer, name, *offset++);
  offset = allocation_fields;
  for (const char* name : {"space", "device", "home", "origin", "pooled", "readonly"})
    found = found && find_offset(allocation, name, *offset++);
  if (!found) return nullptr;
  buffer_type = Py_NewRef(buffer), capsule_function = Py_NewRef(function);
  return none();
}

bool is_buffer(PyObject* value) { return reinterpret_cast<PyObject*>(Py_TYPE(value)) == buffer_type; }

PyObject* capsule_of(PyObject* array) {
  PyObject* capsule = PyObject_CallFunctionObjArgs(capsule_function, array, nullptr);
  if (!capsule && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();  // Python tries again, and says what is wrong
  return capsule;
}

bool BufferForm::read(PyObject* form) {
  PyObject *buffer, *numbers;
  Py_ssize_t row;
  if (!PyArg_ParseTuple(form, "O!KnO", buffer_type, &buffer, &alignment, &row, &numbers)) return false;
  like.reset(Py_NewRef(buffer));
  extent = row, address = number(buffer, address_at);
  below = address - number(buffer, start_at), nbytes = number(buffer, end_at) - number(buffer, start_at);
  return read_numbers(numbers, tensor);
}

bool BufferForm::fits(PyObject* value, unsigned long long& found, PyObject*& owner) const {
  if (is_buffer(value)) {
    PyObject* allocation = field(value, allocation_at);
    if (field(allocation, closed_at) != Py_False || !same_fields(value, like.get(), buffer_fields) ||
        !same_fields(allocation, field(like.get(), allocation_at), allocation_fields))
      return PyErr_Clear(), false;
    found = number(value, address_at), owner = field(allocation, owner_at);
  } else {
    const Tensor* given = writable_tensor_in(value);
    if (!given || !matches(*given, tensor)) return false;
    found = given->data + given->byte_offset, owner = value;
  }
  return !((found - address) & (alignment - 1));
}

bool Extents::read(PyObject* arguments) {
  PyObject *rows, *a, *b, *c, *d, *known = nullptr;
  harmless.reset();
  if (!PyTuple_Size(arguments)) return true;
  if (!PyArg_ParseTuple(arguments, "OOOOOO!", &rows, &a, &b, &c, &d, &PySet_Type, &known) || !read_numbers(rows, table) ||
      !read_numbers(a, used_starts) || !read_numbers(b, used_reaches) || !read_numbers(c, written_starts) ||
      !read_numbers(d, written_reaches))
    return false;
  harmless.reset(Py_NewRef(known));
  return true;
}

void Extents::move(size_t row, unsigned long long start, unsigned long long nbytes) {
  table[3 * row] = start, table[3 * row + 1] = start + nbytes;
}

bool Extents::is_apart(size_t row) const {
  const unsigned long long start = table[3 * row], end = table[3 * row + 1], writes = table[3 * row + 2];
  for (size_t at = 0; at < table.size(); at += 3)
    if (at != 3 * row && table[at] < end && start < table[at + 1] && (writes || table[at + 2])) return false;
  return !meets(used_starts, used_reaches, start, end) || !(writes || meets(written_starts, written_reaches, start, end));
}

bool Extents::is_known_harmless() const {
  Reference starts(PyTuple_New(table.size() / 3));
  for (size_t row = 0; starts && 3 * row < table.size(); ++row)
    PyTuple_SetItem(starts.get(), row, PyLong_FromUnsignedLongLong(table[3 * row]));
  const bool known = starts && !PyErr_Occurred() && PySet_Contains(harmless.get(), starts.get()) > 0;
  PyErr_Clear();
  return known;
}
