name: torch-2.1-cu121
framework: torch==2.1.*
python: 3.11
cuda: 12.1
pip: [torchvision, torchaudio]
