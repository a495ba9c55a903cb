# SST-2 with a pretrained encoder and LoRA, and a backdoor against three defences. See docs/results/real-data.md.
name: sst2-lora
data:
  name: csv
  path: sst2/train.tsv
  test: sst2/test.tsv
  columns: [sentence, y]
  text: sentence
  target: y
  equal_rows: independent  # the published split, in which 3 training sentences are test sentences
model: {name: transformers, id: sentence-transformers/all-MiniLM-L6-v2, lora: 8}
clients: {count: 10, attackers: 3}
training: {optimizer: adam, lr: 0.005, steps: 10, batch_size: 16}
rounds: 8
evaluation: {every: 8}
attack: {name: word_trigger, word: cf, target: 1, poison: 0.5}
grid:
  defense: [fedavg, median, multi_krum, flame]
