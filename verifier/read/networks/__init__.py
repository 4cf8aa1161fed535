"""Networks in the formats that people have. Each format becomes ONNX, and `translate` makes the graph of that."""
