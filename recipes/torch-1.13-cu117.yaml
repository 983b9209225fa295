name: torch-1.13-cu117
framework: torch==1.13.*
python: 3.10
cuda: 11.7
pip: [torchvision, torchaudio]
