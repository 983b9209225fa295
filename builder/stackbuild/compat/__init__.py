"""Facts about frameworks, CUDA and GPUs, and the rules that choose a stack from them."""
