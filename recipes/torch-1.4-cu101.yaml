name: torch-1.4-cu101
framework: torch==1.4.*
python: 3.7
cuda: 10.1
pip: [torchvision, torchaudio]
