name: torch-2.10-cpu
framework: torch==2.10.*
python: 3.12
cuda: none
pip: [torchvision, torchaudio]
