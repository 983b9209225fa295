name: torch-1.9-cu102
framework: torch==1.9.*
python: 3.8
cuda: 10.2
pip: [torchvision, torchaudio]
