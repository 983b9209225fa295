name: tf-2.7-cu112
framework: tensorflow==2.7.*
python: 3.8
cuda: 11.2
cudnn: 8.1
