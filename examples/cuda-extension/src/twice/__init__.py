import importlib.util

import torch

torch.ops.load_library(importlib.util.find_spec("twice._kernels").origin)
twice = torch.ops.example.twice
