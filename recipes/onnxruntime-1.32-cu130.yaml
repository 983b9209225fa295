name: onnxruntime-1.32-cu130
framework: onnxruntime==1.32.*
python: 3.13
cuda: 13.0
