/* Marks the symbols that a shared build exports. In a static build they are hidden, so a shared
 * library that links it does not export them in turn. */
#pragma once

#ifdef QUANTJIT_BUILDING_SHARED
#define QUANTJIT_API __attribute__((visibility("default")))
#else
#define QUANTJIT_API
#endif
