name: tf-2.4-cu110
framework: tensorflow==2.4.*
python: 3.8
cuda: 11.0
cudnn: 8.0
# PyPI has only the source of these.
conda: [termcolor=1.1.0, wrapt=1.12.1]
