name: tf-1.15-cu100
framework: tensorflow==1.15.*
python: 3.7
cuda: 10.0
cudnn: 7.6
# PyPI has only the source of these.
conda: [gast=0.2.2, termcolor=1.1.0, wrapt=1.12.1]
