#include "message.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "session.h"

namespace {

constexpr size_t kDiskBlock = 4096;

// Then the name, and then the data. src/hipgraphs/trace/messages.py reads it.
struct Header {
  uint64_t subject, key, name_size, data_size;
};

bool write_all(int file, const char* data, size_t size) {
  while (size) {
    ssize_t written = write(file, data, size);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    data += written, size -= written;
  }
  return true;
}

}  // namespace

Message::Message(const char* event, Vendor vendor) {
  Counters* shared = session();
  uint64_t number = shared ? ++shared->messages_begun : 0;
  snprintf(path_, sizeof path_, "%s/begun/%" PRIu64, session_folder(), number);
  snprintf(scratch_, sizeof scratch_, "%s/scratch-%" PRIu64, session_folder(), number);
  add("event", 0, 0, event, strlen(event));
  add_number("vendor", Word(vendor));
  add_number("process", getpid());
  add_number("lost", shared ? shared->messages_lost.load() : 0);
}

Message::~Message() {
  free(buffer_);
  while (Word* block = allocations_) {
    allocations_ = reinterpret_cast<Word*>(block[0]);
    free(block);
  }
}

Word* Message::allocate(size_t words) {
  Word* block = static_cast<Word*>(calloc(words + 1, sizeof(Word)));
  lost_ |= !block;
  if (!block) return nullptr;
  block[0] = Word(allocations_);
  allocations_ = block;
  return block + 1;
}

char* Message::extend(size_t size) {
  if (size_ + size > capacity_) {
    char* larger = static_cast<char*>(realloc(buffer_, 2 * (size_ + size)));
    lost_ |= !larger;
    if (!larger) return nullptr;
    buffer_ = larger, capacity_ = 2 * (size_ + size);
  }
  size_ += size;
  return buffer_ + size_ - size;
}

char* Message::add_header(const char* name, Word subject, Word key, size_t size) {
  Header header{subject, key, strlen(name), size};
  char* field = extend(sizeof header + header.name_size + size);
  if (!field) return nullptr;
  memcpy(field, &header, sizeof header);
  memcpy(field + sizeof header, name, header.name_size);
  return field + sizeof header + header.name_size;
}

void Message::add(const char* name, Word subject, Word key, const void* data, size_t size) {
  if (char* room = add_header(name, subject, key, size); room && size) memcpy(room, data, size);
}

void Message::add_scratch_file(const char* name, Word subject, Word key) {
  int file = open(scratch_, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  struct stat status;
  if (char* room = fstat(file, &status) ? nullptr : add_header(name, subject, key, status.st_size)) {
    lost_ |= read(file, room, status.st_size) != status.st_size;
  }
  close(file);
  unlink(scratch_);
}

void Message::save() {
  int file = lost_ ? -1 : open(path_, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  lost_ = file < 0 || !write_all(file, buffer_, size_);
  if (file >= 0) close(file);
  saved_ += size_, size_ = 0;
}

void Message::send() {
  save();
  Counters* shared = session();
  if (shared && !lost_) {
    char sent[PATH_MAX];
    snprintf(sent, sizeof sent, "%s/sent/%" PRIu64, session_folder(), uint64_t(++shared->messages_sent));
    if (rename(path_, sent) == 0) {
      shared->bytes_sent += saved_ + kDiskBlock;
      return;
    }
  }
  unlink(path_);
  if (shared) ++shared->messages_lost;
}
