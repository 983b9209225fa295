name: torch-1.9-cu111
framework: torch==1.9.*
python: 3.9
cuda: 11.1
# The build is conda-forge's, and no torchaudio matches it.
pip: [torchvision]
