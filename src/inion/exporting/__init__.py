"""Export of a model as an ONNX graph, and loading of such a graph as a model."""
