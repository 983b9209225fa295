name: tf-2.10-cu112
framework: tensorflow==2.10.*
python: 3.10
cuda: 11.2
cudnn: 8.1
