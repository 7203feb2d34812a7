"""A runtime's schemas and kernels, and the rules that follow from them."""
