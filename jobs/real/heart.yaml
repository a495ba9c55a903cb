# The UCI heart disease data, with each of its four hospitals as a client. See docs/results/real-data.md.
name: heart
data:
  name: csv
  path: heart-disease.csv
  target: heart_disease_status
  client: dataset_location
  drop: [id]
  holdout: 0
partition: natural
model: logistic
rounds: 100
grid:
  defense: [fedavg, median, {name: krum, f: 0}]
  seed: [0, 1, 2, 3, 4]
