// Checks a graphed call's guards. frameworks/guards/steps.py defines them, and has the same check in Python.
#include "fields.h"
#include "shortcut.h"

namespace {

using namespace guards;

constexpr int kMostKeysSearched = 64;

struct Guards {
  PyObject_HEAD PyObject* owned;
  Program* program;
  Shortcuts* shortcuts;
};

// Each of these gives 1 or 0, or -1 with an exception set.
int equal(const Program& program, PyObject* a, PyObject* b) {
  if (a == b) return 1;
  if (Py_TYPE(a) != Py_TYPE(b)) return 0;
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) return PyObject_RichCompareBool(a, b, Py_EQ);
  if (PyFloat_CheckExact(a)) {
    const double x = PyFloat_AsDouble(a), y = PyFloat_AsDouble(b);
    return !std::memcmp(&x, &y, sizeof x) || (x != x && y != y);
  }
  if (PyTuple_CheckExact(a)) {
    const Py_ssize_t size = PyTuple_Size(a);
    int found = size == PyTuple_Size(b);
    for (Py_ssize_t at = 0; found > 0 && at < size; ++at) found = equal(program, PyTuple_GetItem(a, at), PyTuple_GetItem(b, at));
    return found;
  }
  Reference answer(PyObject_CallFunctionObjArgs(program.same, a, b, nullptr));
  return answer ? answer.get() == Py_True : -1;
}

// This and the next also hand the values to the steps that want them, which saves looking each up.
int has_keys(const Program& program, PyObject* dict, const Step& step, Values& values) {
  int found = PyDict_Size(dict) == step.size;
  PyObject *key, *value;
  for (Py_ssize_t position = 0, at = 0; found > 0 && at < step.size && PyDict_Next(dict, &position, &key, &value); ++at) {
    const Entry& entry = program.entries[step.entries + at];
    if (key != entry.key) found = equal(program, key, entry.key);
    else if (entry.step) values[entry.step] = Py_NewRef(value);
  }
  return found;
}

int has_no_new_name(const Program& program, PyObject* dict, const Step& step, Values& values) {
  PyObject *key, *value;
  End end, *known = step.fetch == kFixed ? &program.ends[step.end] : nullptr;
  end.size = PyDict_Size(dict);
  if (known && known->size == end.size) {
    Py_ssize_t position = known->position;
    if (PyDict_Next(dict, &position, &key, nullptr) && key == known->key && !PyDict_Next(dict, &position, &key, nullptr)) return 1;
  }
  for (Py_ssize_t position = 0, at = 0; at < end.size && (end.position = position, PyDict_Next(dict, &position, &key, &value)); ++at) {
    end.key = key;
    if (at < step.size && key == program.entries[step.entries + at].key) {
      if (const int wanting = program.entries[step.entries + at].step) values[wanting] = Py_NewRef(value);
      continue;
    }
    if (!PyUnicode_CheckExact(key)) continue;
    const bool dunder = PyUnicode_GetLength(key) > 1 && PyUnicode_ReadChar(key, 0) == '_' && PyUnicode_ReadChar(key, 1) == '_';
    if (!dunder && PySet_Contains(program.names, key) == 0) continue;
    if (const int old = PySequence_Contains(step.expected, key); old <= 0) return old;
  }
  if (known && end.size) *known = end;
  return 1;
}

int passes(const Program& program, const Step& step, PyObject* value, Values& values) {
  switch (step.test) {
    case kIs: return value == step.expected;
    case kEqual: return value == step.expected ? 1 : equal(program, value, step.expected);
    case kAlias: return value == values[step.size];
    case kLength: return Py_SIZE(value) == step.size;
    case kKeys: return has_keys(program, value, step, values);
    case kNames: return has_no_new_name(program, value, step, values);
    default: return 1;
  }
}

// A new reference.
PyObject* fetched(const Program& program, const Step& step, PyObject* parent, PyObject* const* roots) {
  PyObject* value;
  switch (step.fetch) {
    case kRoot: return Py_NewRef(roots[step.number]);
    case kFixed: return Py_NewRef(step.key);
    case kRemembered: return Py_NewRef(holds(program) ? step.key : program.missing);
    case kAttributes: return PyObject_GenericGetDict(parent, nullptr);
    case kDescriptor:
      value = step.get(step.key, parent, nullptr);
      break;
    case kOfFunction:
      if ((value = step.of_function(parent)) || !PyErr_Occurred()) return value ? Py_NewRef(value) : none();
      break;
    case kItem:
      value = PyDict_GetItemWithError(parent, step.key);
      return value ? Py_NewRef(value) : PyErr_Occurred() ? nullptr : Py_NewRef(program.missing);
    case kIndex:
      if (step.number >= Py_SIZE(parent)) return Py_NewRef(program.missing);
      return Py_XNewRef(PyList_Check(parent) ? PyList_GetItem(parent, step.number) : PyTuple_GetItem(parent, step.number));
    default:
      value = step.fetch == kRead ? PyObject_CallNoArgs(step.key) : PyObject_CallFunctionObjArgs(step.key, parent, nullptr);
  }
  if (value || !PyErr_ExceptionMatches(PyExc_Exception)) return value;
  PyErr_Clear();
  return Py_NewRef(program.missing);
}

// The number of the first step that fails, or that of all steps, or -1 with an exception set.
Py_ssize_t run(const Program& program, PyObject* const* roots, Values& values, uint8_t* moves) {
  Objects met(program.distinct);
  for (size_t at = 0; at < values.size(); ++at) {
    const Step& step = program.steps[at];
    PyObject*& value = values[at];
    __builtin_prefetch(program.hints[at + kStepsAhead], 1);
    if (!value && !(value = fetched(program, step, step.parent < 0 ? nullptr : values[step.parent], roots))) return -1;
    const bool fits = (!step.kind || reinterpret_cast<PyObject*>(Py_TYPE(value)) == step.kind) &&
                      (!step.is_distinct || (met.add(value) && !program.known.has(value)));
    if (const int passed = fits ? passes(program, step, value, values) : 0; passed <= 0) return passed ? -1 : at;
    if (program.hints[at] == value) continue;
    program.hints[at] = value;
    if (moves && moves[at] < UINT8_MAX) ++moves[at];
  }
  return values.size();
}

PyObject* wanted(const Program& program, const Values& values) {
  const size_t size = program.wanted.size();
  PyObject* found = PyList_New(size);
  for (size_t at = 0; found && at < size; ++at) PyList_SetItem(found, at, Py_NewRef(values[program.wanted[at]]));
  return found;
}

// match(function, args, kwargs)
PyObject* match(PyObject* object, PyObject* const* roots, Py_ssize_t count) {
  const auto* self = reinterpret_cast<Guards*>(object);
  if (count != 3 || !self->program) return PyErr_Format(PyExc_TypeError, "match takes a function, a tuple and a dict");
  const std::shared_ptr<const Program> shortcut = self->shortcuts->take();
  if (shortcut) {
    Values values(shortcut->steps.size());
    const Py_ssize_t passed = run(*shortcut, roots, values, nullptr);
    if (passed < 0) return nullptr;
    if (size_t(passed) == values.size() && holds(*shortcut)) return wanted(*shortcut, values);
  }
  const uint64_t began = dict_watcher::now();
  Values values(self->program->steps.size());
  const Py_ssize_t passed = run(*self->program, roots, values, self->shortcuts->moves());
  if (size_t(passed) != values.size()) return passed < 0 ? nullptr : PyLong_FromSsize_t(passed);
  if (shortcut) self->shortcuts->give_up();
  self->shortcuts->learn(*self->program, values, began);
  return wanted(*self->program, values);
}

PyObject* steps_to_run(PyObject* object, PyObject*) {
  const auto* self = reinterpret_cast<Guards*>(object);
  const Program* shortcut = self->program ? self->shortcuts->current() : nullptr;
  return PyLong_FromSize_t(self->program ? (shortcut ? shortcut : self->program)->steps.size() : 0);
}

void note_keys(Program& program, Step& step) {
  step.size = PyTuple_Size(step.expected), step.entries = program.entries.size(), step.end = program.ends.size();
  for (int at = 0; at < step.size; ++at) program.entries.push_back({PyTuple_GetItem(step.expected, at), 0});
  if (step.fetch == kFixed) program.ends.emplace_back();
}

void note_item(Program& program, const Step& step) {
  const Step& dict = program.steps[step.parent];
  if (dict.fetch == kFixed || (dict.test != kKeys && dict.test != kNames) || dict.size > kMostKeysSearched) return;
  for (int at = dict.entries; at < dict.entries + dict.size; ++at)
    if (program.entries[at].key == step.key) program.entries[at].step = program.steps.size();
}

// These descriptors call the process's audit hooks, and filelock, which PyTorch needs, adds one in Python.
void note_function_field(Step& step) {
  static const struct {
    const char* name;
    decltype(Step::of_function) get;
  } fields[] = {{"function.__code__", beyond_stable_abi<PyObject*(PyObject*)>("PyFunction_GetCode")},
                {"function.__defaults__", beyond_stable_abi<PyObject*(PyObject*)>("PyFunction_GetDefaults")},
                {"function.__kwdefaults__", beyond_stable_abi<PyObject*(PyObject*)>("PyFunction_GetKwDefaults")}};
  const Reference name(PyObject_GetAttr(step.key, NAME("__qualname__")));
  for (const auto& field : fields)
    if (name && field.get && !PyUnicode_CompareWithASCIIString(name.get(), field.name)) step.fetch = kOfFunction, step.of_function = field.get;
}

// The `__get__` of a field that is written in C is called without its wrapper, which keeps the descriptor alive.
void note_call(Step& step) {
  Reference name(PyObject_GetAttrString(step.key, "__name__")), owner(name ? PyObject_GetAttrString(step.key, "__self__") : nullptr);
  PyErr_Clear();
  if (!owner || !PyUnicode_Check(name.get()) || PyUnicode_CompareWithASCIIString(name.get(), "__get__")) return;
  if (PyTypeObject* type = Py_TYPE(owner.get()); type == &PyGetSetDescr_Type || type == &PyMemberDescr_Type)
    step.fetch = kDescriptor, step.key = owner.get(), step.get = reinterpret_cast<descrgetfunc>(PyType_GetSlot(type, Py_tp_descr_get));
}

// Guards(steps, wanted, names, missing, same)
PyObject* make(PyTypeObject* type, PyObject* arguments, PyObject*) {
  auto program = std::make_unique<Program>();
  PyObject *listed, *wanted;
  if (!PyArg_ParseTuple(arguments, "O!O!O!OO", &PyList_Type, &listed, &PyList_Type, &wanted, &PyFrozenSet_Type, &program->names,
                        &program->missing, &program->same))
    return nullptr;
  Reference steps(PyList_AsTuple(listed));
  for (Py_ssize_t at = 0; steps && at < PyTuple_Size(steps.get()); ++at) {
    Step step{};
    if (!PyArg_ParseTuple(PyTuple_GetItem(steps.get(), at), "biOObO", &step.fetch, &step.parent, &step.key, &step.kind, &step.test,
                          &step.expected))
      return nullptr;
    if (step.kind == Py_None) step.kind = nullptr;
    if (step.fetch == kRoot || step.fetch == kIndex) step.number = number(step.key);
    if (step.test == kAlias || step.test == kLength) step.size = number(step.expected);
    if (step.test == kKeys || step.test == kNames) note_keys(*program, step);
    if (step.fetch == kCall) note_call(step);
    if (step.fetch == kDescriptor) note_function_field(step);
    if (step.fetch == kItem) note_item(*program, step);
    program->distinct += step.is_distinct = step.kind;
    program->steps.push_back(step);
  }
  program->hints.resize(program->steps.size() + kStepsAhead);
  for (Py_ssize_t at = 0; at < PyList_Size(wanted); ++at) program->wanted.push_back(number(PyList_GetItem(wanted, at)));
  if (PyErr_Occurred()) return nullptr;
  Reference owned(PyTuple_Pack(2, steps.get(), arguments));
  auto* self = reinterpret_cast<Guards*>(owned ? PyType_GenericAlloc(type, 0) : nullptr);
  if (!self) return nullptr;
  self->shortcuts = new Shortcuts(program->steps.size());
  self->owned = owned.release(), self->program = program.release();
  return reinterpret_cast<PyObject*>(self);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(reinterpret_cast<Guards*>(self)->owned);
  return 0;
}

int clear(PyObject* object) {
  auto* self = reinterpret_cast<Guards*>(object);
  delete self->program;
  delete self->shortcuts;
  self->program = nullptr, self->shortcuts = nullptr;
  Py_CLEAR(self->owned);
  return 0;
}

void destroy(PyObject* self) {
  Reference type(reinterpret_cast<PyObject*>(Py_TYPE(self)));
  PyObject_GC_UnTrack(self);
  clear(self);
  PyObject_GC_Del(self);
}

}  // namespace

PyObject* attributes_of(PyObject*, PyObject* object) { return PyObject_GenericGetDict(object, nullptr); }

PyObject* make_guards_type() {
  static PyMethodDef methods[] = {
      {"match", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(match)), METH_FASTCALL,
       "The wanted steps' values, or the number of the first step that fails."},
      {"steps_to_run", steps_to_run, METH_NOARGS, "How many steps a match needs while nothing changes."},
      {},
  };
  static PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(make)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                {Py_tp_methods, methods},
                                {}};
  static PyType_Spec spec = {"hipgraphs._native.Guards", sizeof(Guards), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
  return PyType_FromSpec(&spec);
}
