# SST-2 sentences over 20 clients, with no download. See docs/results/real-data.md.
name: sst2-bag
data:
  name: csv
  path: sst2/train.tsv
  test: sst2/test.tsv
  columns: [sentence, y]
  text: sentence
  target: y
  equal_rows: independent  # the published split, in which 3 training sentences are test sentences
model: bag
clients: {count: 20}
rounds: 40
evaluation: {every: 10}
grid:
  seed: [0, 1, 2, 3, 4]
