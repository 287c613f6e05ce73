"""Plans and tensors: what the other folders build on. It knows no layer."""
