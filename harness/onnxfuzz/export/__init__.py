"""A finding as files for other people: a script, an ONNX test folder, a C++ test and a report."""
