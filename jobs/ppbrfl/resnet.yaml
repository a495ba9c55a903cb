# The paper's 30 clients, ResNet-18 and SHE on MNIST, for as long as the clean model needs.
name: ppbrfl-resnet
rounds: 10
data: mnist
model: resnet18
clients: {count: 30}
server: {buffers: weighted}
training: {steps: 25}
encryption: {name: she, selected_only: true}
tracking: {save_model: false}
grid:
  clients.malicious: [0.4, 0.2]
  seed: [0, 1]
  attack: [none, free_rider, random_model, model_flip]
  defense: [fedavg, {name: ppbrfl, credit: false}, ppbrfl]
