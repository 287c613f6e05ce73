"""The operators through which layers run, so that compilers and exporters see them."""
