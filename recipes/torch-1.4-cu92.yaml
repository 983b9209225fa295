# For drivers before 418. Only PyTorch's own index has this build.
name: torch-1.4-cu92
framework: torch==1.4.0+cu92
python: 3.7
cuda: 9.2
pip: [torchvision==0.5.0+cu92, torchaudio==0.4.0]
