name: tf-2.1-cu101
framework: tensorflow==2.1.*
python: 3.7
cuda: 10.1
cudnn: 7.6
# PyPI has only the source of these.
conda: [gast=0.2.2, termcolor=1.1.0, wrapt=1.12.1]
