// Dispatches that went wrong. AMD's runtime answers a GPU fault by aborting, so it is not told of them.
#pragma once

#include <string>

namespace standin {

// Prints the message and keeps it for tests, once until they have read it. The caller holds the lock.
void report_fault(const std::string& message);

}  // namespace standin
