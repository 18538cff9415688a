"""Files: graphs, ONNX models, checkpoints, published weights, and the arrays of a call."""
