name: tf-2.22-cu129
framework: tensorflow==2.22.*
python: 3.13
cuda: 12.9
