// The pool's threads never stop, and their code is in the plug-in. So dlclose must not unload it.
#include <dlfcn.h>

int main(int /*argc*/, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW);
  if (plugin == nullptr) return 1;
  reinterpret_cast<void (*)()>(dlsym(plugin, "plugin_starts_the_pool"))();
  dlclose(plugin);
  return dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) != nullptr ? 0 : 2;
}
