"""ONNX models: what a file's input and outputs mean, scoring in onnxruntime, and gradients from a converted graph."""
