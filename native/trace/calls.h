// What happens around each call that the program makes to a driver.
#pragma once

#include "driver.h"

// Functions of one kind have the parameters that matter here in the same places.
enum class Kind {
  begin_capture,            // stream
  end_capture,              // stream, &graph
  create,                   // &graph or &function
  clone,                    // &graph, original
  instantiate,              // &executable, graph
  instantiate_with_flags,   // &executable, graph, flags
  instantiate_with_params,  // &executable, graph, &params
  update,                   // executable, graph, &node, &result
  update_with_info,         // executable, graph, &info
  change_node,              // executable
  destroy,                  // executable
  launch,
  look_up,  // name, &function, version
};

struct EntryPoint {
  const char* name;
  Kind kind;
};

// No function takes more. For one that takes fewer, the rest are whatever was in the registers, and are ignored.
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g
using Function = int (*)(WORDS);

struct Call {
  const EntryPoint& entry;
  Driver driver;
  Function function;
  Word arguments[7];

  int make() const {
    const Word* w = arguments;
    return function(w[0], w[1], w[2], w[3], w[4], w[5], w[6]);
  }
};

// Makes the call, and returns the driver's status.
int watch(const Call& call);
