# A pretrained ResNet-18 with a frozen base, against the cnn from scratch. See docs/results/real-data.md.
name: cifar10-timm
data: {name: npz, path: cifar10-subset.npz}
clients: {count: 10}
rounds: 30
evaluation: {every: 10}
grid:
  model:
    - {name: timm, id: resnet18.a1_in1k, frozen: true, size: 128}
    - cnn
  seed: [0, 1, 2]
