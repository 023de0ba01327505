"""The GPU path: CUDA kernels, device buffers, TensorRT engines and the pipelines that use them."""
