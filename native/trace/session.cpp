#include "session.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace {

char folder[PATH_MAX / 2];
std::atomic<Counters*> counters;

// Before the program can clear its environment.
__attribute__((constructor)) void find_folder() {
  if (const char* given = getenv("HIPGRAPHS_TRACE_SESSION")) snprintf(folder, sizeof folder, "%s", given);
}

int open_counters() {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/counters", folder);
  return folder[0] ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

void join() {
  find_folder();  // Another library's constructor may get here before ours has run.
  int file = open_counters();
  if (file < 0) return;
  void* page = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (page != MAP_FAILED) counters = static_cast<Counters*>(page);
}

// The tracer holds a lock, which the kernel drops however it ends.
bool tracer_lives() {
  int file = open_counters();
  if (file < 0) return false;
  bool locked = flock(file, LOCK_SH | LOCK_NB) != 0;
  close(file);
  return locked;
}

}  // namespace

Counters* session() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, join);
  return counters;
}

const char* session_folder() { return folder; }

bool wait_for_room() {
  Counters* shared = session();
  while (shared && shared->bytes_sent > shared->bytes_read + shared->backlog_limit) {
    if (tracer_lives()) {
      usleep(2000);
    } else {
      counters = shared = nullptr;
    }
  }
  return shared;
}
