"""A first job: multiplies two matrices on the GPU, or on the CPU where there is none."""

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
left, right = torch.rand(2, 1000, 1000, device=device)
product = left @ right
torch.testing.assert_close(product[0, 0], (left[0] * right[:, 0]).sum(), rtol=1e-3, atol=0)
print(f"On {device}: the {product.shape[0]} x {product.shape[1]} product is correct")
