# Only for `make networks`, which exports the benchmark's networks. Nothing else needs PyTorch.
channels: [conda-forge]
dependencies:
  - pytorch * cpu_generic*
  - torchvision * cpu*
  - timm
  - onnx
