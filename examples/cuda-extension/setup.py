from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="twice",
    version="1.0",
    packages=["twice"],
    package_dir={"": "src"},
    ext_modules=[CUDAExtension("twice._kernels", ["twice.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
