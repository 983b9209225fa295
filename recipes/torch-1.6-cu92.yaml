# For drivers before 418. This is the build of PyTorch's own index.
name: torch-1.6-cu92
framework: torch==1.6.0+cu92
python: 3.8
cuda: 9.2
pip: [torchvision==0.7.0+cu92, torchaudio==0.6.0]
