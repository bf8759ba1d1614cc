#include "caller.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <cstring>

namespace {

constexpr int kFrames = 16;

// Each frame is its file, with the return address as that file's own tables give it.
void add_native_stack(Message& message) {
  void* frames[kFrames];
  char program[PATH_MAX] = {};
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
  Dl_info ours, info;
  dladdr(reinterpret_cast<void*>(add_native_stack), &ours);
  for (int count = backtrace(frames, kFrames), depth = 0; depth < count; depth++) {
    link_map* module;
    if (!dladdr1(frames[depth], &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP)) continue;
    if (info.dli_fbase == ours.dli_fbase) continue;
    // A program that was started through its dynamic loader is not /proc/self/exe.
    const char* file = module->l_name[0] ? module->l_name : strstr(program, "/ld-") ? info.dli_fname : program;
    message.add("frame", depth, Word(frames[depth]) - module->l_addr, file, strlen(file));
  }
}

// This is what faulthandler calls. It needs no lock, and the thread's frames stand still while it is in the driver.
void add_python_stack(Message& message) {
  void* initialized = find_symbol(RTLD_DEFAULT, "Py_IsInitialized");
  void* this_thread = find_symbol(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  void* dump = find_symbol(RTLD_DEFAULT, "_Py_DumpTraceback");
  if (!initialized || !this_thread || !dump || !Driver::call(initialized)) return;
  void* thread = reinterpret_cast<void* (*)()>(this_thread)();
  int file = thread ? open(message.scratch_file(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (file < 0) return;
  Driver::call(dump, file, thread);
  close(file);
  message.add_scratch_file("python", 0, 0);
}

}  // namespace

void add_caller(Message& message) {
  add_native_stack(message);
  add_python_stack(message);
}
