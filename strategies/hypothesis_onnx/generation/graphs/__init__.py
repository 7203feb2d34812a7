"""Valid graphs of several nodes, composed from the operator declarations."""
