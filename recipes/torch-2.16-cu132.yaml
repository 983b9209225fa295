name: torch-2.16-cu132
framework: torch==2.16.*
python: 3.13
cuda: 13.2
pip: [torchvision, torchaudio]
