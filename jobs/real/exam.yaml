# Exam scores of pupils in 65 London schools, with each school as a client. See docs/results/real-data.md.
name: exam
data:
  name: csv
  path: exam.csv
  target: normexam
  client: school
  drop: [student]
  holdout: 0
task: regression
partition: natural
model: logistic
rounds: 50
grid:
  seed: [0, 1, 2, 3, 4]
