"""The Python front end: it translates a typed function to the tree that .flow kernels use."""
