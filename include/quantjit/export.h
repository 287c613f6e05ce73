// Marks the symbols that a shared build exports. A static build exports none, so that linking it
// into a shared library leaks nothing.
#pragma once

#ifdef QUANTJIT_BUILDING_SHARED
#define QUANTJIT_API __attribute__((visibility("default")))
#else
#define QUANTJIT_API
#endif
