name: tf-2.8-cu112
framework: tensorflow==2.8.*
python: 3.8
cuda: 11.2
cudnn: 8.1
