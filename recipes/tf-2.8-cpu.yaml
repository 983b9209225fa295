name: tf-2.8-cpu
framework: tensorflow==2.8.*
python: 3.8
cuda: none
