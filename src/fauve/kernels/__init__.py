"""What numba kernels are made of, how they are compiled, and the threads that run them."""
