# distilgpt2 with LoRA on Shakespeare's speeches, in the clear and under SHE. See docs/results/real-data.md.
name: shakespeare-lora
data: {name: csv, path: shakespeare.csv, text: line, client: speaker, test_fraction: 0.02, holdout: 0}
partition: iid
task: next_token
model: {name: transformers, id: distilbert/distilgpt2, lora: 8}
clients: {count: 10}
training: {optimizer: adam, lr: 0.003, steps: 2, batch_size: 4}
rounds: 3
evaluation: {every: 3}
grid:
  encryption: [none, she]
