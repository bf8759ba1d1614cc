// A record of what the pretend GPUs did, in order. Kept only while a test asks. The caller holds the lock.
#pragma once

#include "kernels.h"
#include "transfers.h"

namespace standin {

void trace(const std::string& kernel, const Dispatch& dispatch, const Launch& launch);
void trace(const Copy& copy);
void trace(const Fill& fill);

}  // namespace standin
