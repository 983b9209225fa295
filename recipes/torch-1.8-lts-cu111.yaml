# The long-term support release, which only PyTorch's own index has.
# Set STACKBUILD_TORCH_INDEX to the root of PyTorch's wheel index; `build` then locks this.
name: torch-1.8-lts-cu111
framework: torch==1.8.2+cu111
python: 3.8
cuda: 11.1
pip: [torchvision==0.9.2+cu111, torchaudio==0.8.2]
