// The base class of Executable: `launch` and `set`, straight to the driver.
//
// They act only while Python has armed the launcher, and otherwise call `_launch` and `_set`, which do all that is
// unusual and raise every error. All state here is guarded by the GIL, and by `busy` while that is released.
#include <pthread.h>
#include <unistd.h>

#include "slots.h"

namespace {

unsigned forks = 0;
thread_local bool in_callback = false;
int threads_in_callbacks = 0;  // read first, since a library's thread-local costs a call

struct Hotline {
  unsigned long long executable, launch, set_kernel, record_event, get_context, set_context, context, extra_offset,
      end_mark;
};

struct Launcher {
  PyObject_HEAD
  Slots* slots;
  Hotline line;
  PyObject* stream;  // as the caller names it
  unsigned long long stream_handle, event;
  long long writes_left;
  unsigned forks_when_armed;
  bool armed, busy;
};

Launcher* as_launcher(PyObject* object) { return reinterpret_cast<Launcher*>(object); }

bool is_ready(const Launcher& self) {
  return self.armed && !self.busy && self.forks_when_armed == forks && !(threads_in_callbacks && in_callback);
}

// Sends the queued sites, then launches if asked. Returns the driver's status, and in `failed` the function's name.
int call_driver(Launcher& self, bool launch, const char*& failed) {
  const Hotline& line = self.line;
  int status = 0;
  self.busy = true;
  Py_BEGIN_ALLOW_THREADS  // a full queue makes the driver wait, perhaps for a host node that needs the GIL
  unsigned long long before = 0;
  driver(line.get_context, &before);
  if (before != line.context) driver(line.set_context, line.context);
  failed = "GraphExecKernelNodeSetParams";
  for (const Site* site : self.slots->queue)
    if ((status = driver(line.set_kernel, line.executable, site->node, site->params.get()))) break;
  if (launch && !status) {
    failed = "GraphLaunch";
    status = driver(line.launch, line.executable, self.stream_handle);
    if (self.event && !status) status = driver(line.record_event, self.event, self.stream_handle);
  }
  if (before != line.context) driver(line.set_context, before);
  Py_END_ALLOW_THREADS
  self.busy = false;
  self.writes_left -= self.slots->queue.size();
  return status;
}

// True when it is done, False when it is not a case for the fast path, and null with an exception set.
PyObject* try_fast(PyObject* object, PyObject* const* names, PyObject* const* values, Py_ssize_t count, bool launch) {
  Launcher& self = *as_launcher(object);
  if (!count)
    self.slots->queue.clear();
  else if (!self.slots->write(names, values, count, self.writes_left))
    return Py_False;
  const char* failed;
  if (int status = call_driver(self, launch, failed)) {
    self.armed = false;
    Reference(PyObject_CallMethod(object, "_driver_failed", "is", status, failed));  // it always raises
    return nullptr;
  }
  if (count) self.slots->commit(values);
  return Py_True;
}

PyObject* as_dict(PyObject* const* names, PyObject* const* values, Py_ssize_t count) {
  Reference dict(PyDict_New());
  for (Py_ssize_t index = 0; dict && index < count; ++index)
    if (PyDict_SetItem(dict.get(), names[index], values[index]) < 0) return nullptr;
  return dict.release();
}

bool is_armed_stream(const Launcher& self, PyObject* stream) {
  if (stream == self.stream) return true;
  if (!self.stream || Py_TYPE(stream) != Py_TYPE(self.stream)) return false;
  Reference armed(Py_NewRef(self.stream));  // comparing can run any code
  int equal = PyObject_RichCompareBool(stream, armed.get(), Py_EQ);
  if (equal < 0) PyErr_Clear();
  return equal > 0 && armed.get() == self.stream;
}

PyObject* launch(PyObject* object, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  if (positional > 1) return PyErr_Format(PyExc_TypeError, "launch takes a stream, and parameters by name");
  PyObject* stream = positional ? *values++ : nullptr;
  Py_ssize_t count = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  PyObject* const* names = count ? &PyTuple_GET_ITEM(keywords, 0) : nullptr;
  std::vector<PyObject*> other_names, other_values;
  for (Py_ssize_t index = 0; index < count; ++index) {
    if (PyUnicode_GET_LENGTH(names[index]) != 6 || PyUnicode_CompareWithASCIIString(names[index], "stream")) continue;
    if (stream) return PyErr_Format(PyExc_TypeError, "launch was given two streams");
    stream = values[index];
    for (Py_ssize_t other = 0; other < count; ++other)
      if (other != index) other_names.push_back(names[other]), other_values.push_back(values[other]);
    names = other_names.data(), values = other_values.data(), --count;
    break;
  }
  if (!stream) stream = Py_None;
  if (is_armed_stream(*as_launcher(object), stream) && is_ready(*as_launcher(object))) {
    PyObject* done = try_fast(object, names, values, count, true);
    if (done != Py_False) return done ? Py_NewRef(Py_None) : nullptr;
  }
  return PyObject_CallMethod(object, "_launch", "ON", stream, as_dict(names, values, count));
}

PyObject* set(PyObject* object, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
  if (positional) return PyErr_Format(PyExc_TypeError, "set takes parameters by name");
  Py_ssize_t count = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  PyObject* const* names = count ? &PyTuple_GET_ITEM(keywords, 0) : nullptr;
  if (is_ready(*as_launcher(object))) {
    PyObject* done = try_fast(object, names, values, count, false);
    if (done != Py_False) return done ? Py_NewRef(Py_None) : nullptr;
  }
  return PyObject_CallMethod(object, "_set", "(N)", as_dict(names, values, count));
}

PyObject* set_disarmed(PyObject* object, PyObject* dict) {
  std::vector<PyObject*> names, values;
  PyObject *name, *value;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);)
    names.push_back(name), values.push_back(value);
  return Py_XNewRef(try_fast(object, names.data(), values.data(), names.size(), false));
}

PyObject* connect(PyObject* object, PyObject* arguments) {
  Launcher& self = *as_launcher(object);
  Hotline& l = self.line;
  if (!PyArg_ParseTuple(arguments, "(KKKKKKKKK)L", &l.executable, &l.launch, &l.set_kernel, &l.record_event,
                        &l.get_context, &l.set_context, &l.context, &l.extra_offset, &l.end_mark, &self.writes_left))
    return nullptr;
  Py_RETURN_NONE;
}

PyObject* arm(PyObject* object, PyObject* arguments) {
  Launcher& self = *as_launcher(object);
  PyObject* stream;
  if (!PyArg_ParseTuple(arguments, "OKK", &stream, &self.stream_handle, &self.event)) return nullptr;
  Py_XSETREF(self.stream, Py_NewRef(stream));
  self.forks_when_armed = forks;
  self.armed = true;
  Py_RETURN_NONE;
}

PyObject* disarm(PyObject* object, PyObject*) {
  Launcher& self = *as_launcher(object);
  self.armed = false;
  while (self.busy && self.forks_when_armed == forks) {
    Py_BEGIN_ALLOW_THREADS
    usleep(1);
    Py_END_ALLOW_THREADS
    if (PyErr_CheckSignals() < 0) return nullptr;
  }
  return PyLong_FromLongLong(self.writes_left);
}

PyObject* teach(PyObject* object, PyObject* arguments) {
  Launcher& self = *as_launcher(object);
  PyObject *name, *range, *uses;
  if (!PyArg_ParseTuple(arguments, "UOO!", &name, &range, &PyList_Type, &uses) ||
      !self.slots->teach(name, range, uses, self.line.extra_offset, self.line.end_mark))
    return nullptr;
  Py_RETURN_NONE;
}

PyObject* offer(PyObject* object, PyObject* bindings) {
  return as_launcher(object)->slots->offer(bindings) ? Py_NewRef(Py_None) : nullptr;
}

PyObject* knows(PyObject* object, PyObject* name) { return PyBool_FromLong(as_launcher(object)->slots->knows(name)); }

PyObject* forget(PyObject* object, PyObject* name) {
  Slots& slots = *as_launcher(object)->slots;
  name == Py_None ? slots.clear() : slots.forget(name);
  Py_RETURN_NONE;
}

PyObject* take_values(PyObject* object, PyObject*) { return as_launcher(object)->slots->take_values(); }

PyObject* create(PyTypeObject* type, PyObject*, PyObject*) {
  PyObject* object = type->tp_alloc(type, 0);
  if (object) as_launcher(object)->slots = new Slots;
  return object;
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(object));
  Py_VISIT(as_launcher(object)->stream);
  return 0;
}

int clear(PyObject* object) {
  as_launcher(object)->armed = false;
  Py_CLEAR(as_launcher(object)->stream);
  return 0;
}

void destroy(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  PyObject_GC_UnTrack(object);
  clear(object);
  delete as_launcher(object)->slots;
  type->tp_free(object);
  Py_DECREF(type);
}

template <class Function>
PyCFunction as_method(Function function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
}

PyMethodDef methods[] = {
    {"launch", as_method(launch), METH_FASTCALL | METH_KEYWORDS,
     "launch($self, /, stream=None, **values)\n--\n\nSet any parameters, then start the graph and return at once."},
    {"set", as_method(set), METH_FASTCALL | METH_KEYWORDS,
     "set($self, /, **values)\n--\n\nGive parameters the values that later launches use."},
    {"_set_disarmed", set_disarmed, METH_O},
    {"_connect", connect, METH_VARARGS},
    {"_arm", arm, METH_VARARGS},
    {"_disarm", disarm, METH_NOARGS},
    {"_teach", teach, METH_VARARGS},
    {"_offer", offer, METH_O},
    {"_knows", knows, METH_O},
    {"_forget", forget, METH_O},
    {"_take_values", take_values, METH_NOARGS},
    {},
};

PyType_Slot type_slots[] = {
    {Py_tp_new, reinterpret_cast<void*>(create)},
    {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
    {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
    {Py_tp_clear, reinterpret_cast<void*>(clear)},
    {Py_tp_methods, methods},
    {},
};

PyType_Spec spec = {"hipgraphs._native.Launcher", sizeof(Launcher), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, type_slots};

}  // namespace

PyObject* mark_callback_thread(PyObject*, PyObject* flag) {
  threads_in_callbacks += (flag == Py_True) - in_callback;
  in_callback = flag == Py_True;
  Py_RETURN_NONE;
}

PyObject* make_launcher_type() {
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return PyType_FromSpec(&spec);
}
