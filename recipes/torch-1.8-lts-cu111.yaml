# The long-term support release, which only PyTorch's own index has.
name: torch-1.8-lts-cu111
framework: torch==1.8.2+cu111
python: 3.8
cuda: 11.1
pip: [torchvision==0.9.2+cu111, torchaudio==0.8.2]
