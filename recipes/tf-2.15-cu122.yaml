name: tf-2.15-cu122
framework: tensorflow==2.15.*
python: 3.11
cuda: 12.2
cudnn: 8.9
