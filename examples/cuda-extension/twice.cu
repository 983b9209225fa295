// Doubles a tensor in place, on the GPU or on the CPU.
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

__global__ void twice_kernel(float *values, int64_t count) {
    int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count) values[index] *= 2;
}

void twice(const at::Tensor &tensor) {
    TORCH_CHECK(tensor.is_contiguous(), "the tensor must be contiguous");
    float *values = tensor.data_ptr<float>();
    int64_t count = tensor.numel();
    if (!tensor.is_cuda()) {
        for (int64_t index = 0; index < count; index++) values[index] *= 2;
    } else if (count) {
        c10::cuda::CUDAGuard guard(tensor.device());
        twice_kernel<<<(count + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(values, count);
        C10_CUDA_KERNEL_LAUNCH_CHECK();
    }
}

TORCH_LIBRARY(example, library) { library.def("twice", &twice); }
