# What pip would take in a CUDA build, or cannot install. postBuild adds the rest.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - pytorch-cpu
  - torchvision
  - graphviz
  - nodejs=22
