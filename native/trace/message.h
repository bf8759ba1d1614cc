// One file for the tracer about one call. It is a list of fields, each found by its name, a subject and a key.
//
// What is known before the call is saved before it, so that a crash in the driver leaves that much behind.
#pragma once

#include <limits.h>

#include <cstddef>

#include "driver.h"

class Message {
 public:
  Message(const char* event, Vendor vendor);
  Message(const Message&) = delete;
  ~Message();

  void add(const char* name, Word subject, Word key, const void* data, size_t size);
  void add_number(const char* name, Word number) { add(name, 0, 0, &number, sizeof number); }

  // A file for functions that can only write to one, and the call that turns it into a field.
  const char* scratch_file() const { return scratch_; }
  void add_scratch_file(const char* name, Word subject, Word key);

  // Memory that lasts as long as the message, zeroed. Null, and the message is lost, if there is none.
  Word* allocate(size_t words);

  void save();
  void send();

 private:
  char* extend(size_t size);
  char* add_header(const char* name, Word subject, Word key, size_t size);

  char path_[PATH_MAX], scratch_[PATH_MAX];
  char* buffer_ = nullptr;
  size_t size_ = 0, capacity_ = 0, saved_ = 0;
  Word* allocations_ = nullptr;
  bool lost_ = false;
};
