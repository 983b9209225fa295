# stackbuild build stack.yaml
# stackbuild run stack.yaml python -c "import torch, twice; x = torch.ones(2); twice.twice(x); print(x)"
name: twice
extends: torch-2.1-cu121
gpus: [RTX 3060]
pip: [.]
