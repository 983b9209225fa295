name: jax-0.12-cu129
framework: jax==0.12.*
python: 3.13
cuda: 12.9
