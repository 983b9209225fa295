"""Launches a PTX kernel on the first GPU through the driver alone, and checks its result.

It is run as a script, on the host and inside the sandbox, so it imports nothing of ours.
"""

import ctypes
import sys
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

# values[i] = values[i] * values[i] + i. The version and the target are old, so that every driver
# from CUDA 9 on compiles it for every GPU from Kepler on.
PTX = """
.version 6.0
.target sm_30
.address_size 64

.visible .entry square_plus_index(.param .u64 values)
{
    .reg .u32 %block, %width, %thread, %index, %value;
    .reg .u64 %address, %offset;

    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    ld.param.u64 %address, [values];
    cvta.to.global.u64 %address, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    ld.global.u32 %value, [%address];
    mad.lo.u32 %value, %value, %value, %index;
    st.global.u32 [%address], %value;
    ret;
}
"""
_BLOCKS, _THREADS = 16, 256


def launch(numbers: list[int]) -> tuple[str, list[int]]:
    """Returns the GPU's name, and what the kernel made of the numbers."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            sys.exit(f"the driver answers {function} with error {code}")

    device, name = c_int(), ctypes.create_string_buffer(256)
    context, module, kernel, memory = c_void_p(), c_void_p(), c_void_p(), c_uint64()
    values = (c_uint32 * len(numbers))(*numbers)
    size = c_size_t(ctypes.sizeof(values))
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", byref(module), PTX.encode())
    call("cuModuleGetFunction", byref(kernel), module, b"square_plus_index")
    call("cuMemAlloc_v2", byref(memory), size)
    call("cuMemcpyHtoD_v2", memory, values, size)
    parameters = (c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, _BLOCKS, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
    call("cuCtxSynchronize")
    call("cuMemcpyDtoH_v2", values, memory, size)
    return name.value.decode(), list(values)


def main() -> None:
    numbers = [3 * index + 2 for index in range(_BLOCKS * _THREADS)]
    name, results = launch(numbers)
    wrong = sum(results[index] != number * number + index for index, number in enumerate(numbers))
    if wrong:
        sys.exit(f"{wrong} of {len(numbers)} results are wrong on the {name}")
    sys.stdout.write(f"{len(numbers)} results are right on the {name}\n")


if __name__ == "__main__":
    main()
