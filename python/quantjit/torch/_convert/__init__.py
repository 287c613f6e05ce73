"""From a float model to a converted one: finding layers, choosing precisions, and copying."""
