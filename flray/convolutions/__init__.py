"""A fast path on CPUs: a convolution with its max-pool and ReLU, compiled with LLVM."""
