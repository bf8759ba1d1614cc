// Who made the call that is being traced.
#pragma once

#include "message.h"

void add_caller(Message& message);
