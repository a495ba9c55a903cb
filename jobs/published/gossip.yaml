# Wu, Chen and Ling 2023: five rules with no server, on two castles of six nodes.
name: published-gossip
rounds: 50000
data: {name: mnist, normalize: [0.5, 0.5], holdout: 0}
partition: by_label
model: logistic
training: {steps: 1, lr: 0.9, schedule: inverse_sqrt, momentum: 0, weight_decay: 0.01}
evaluation: {every: 500}
tracking: {save_model: false}
grid:
  case:
    - as: attacked
      clients: {count: 12, attackers: [7, 9], attacker_data: borrowed}
      protocol:
        name: gossip
        scatter: 6
        f: [2, 1, 2, 1, 2, 2, 2, 2, 2, 2, 2, 2]  # they tell each node its true count
        graph:  # all pairs but those that are 6 apart
          edges: [
            [0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [0, 7], [0, 8], [0, 9], [0, 10], [0, 11],
            [1, 2], [1, 3], [1, 4], [1, 5], [1, 6], [1, 8], [1, 9], [1, 10], [1, 11], [2, 3],
            [2, 4], [2, 5], [2, 6], [2, 7], [2, 9], [2, 10], [2, 11], [3, 4], [3, 5], [3, 6],
            [3, 7], [3, 8], [3, 10], [3, 11], [4, 5], [4, 6], [4, 7], [4, 8], [4, 9], [4, 11],
            [5, 6], [5, 7], [5, 8], [5, 9], [5, 10], [6, 7], [6, 8], [6, 9], [6, 10], [6, 11],
            [7, 8], [7, 9], [7, 10], [7, 11], [8, 9], [8, 10], [8, 11], [9, 10], [9, 11], [10, 11],
          ]
    - as: absent
      clients: {count: 10, attackers: 0}
      protocol:
        name: gossip
        scatter: 6
        f: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
        graph:  # the same without its attackers, and numbered anew
          edges: [
            [0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [0, 7], [0, 8], [0, 9], [1, 2], [1, 3], [1, 4],
            [1, 5], [1, 6], [1, 7], [1, 8], [1, 9], [2, 3], [2, 4], [2, 5], [2, 6], [2, 8], [2, 9],
            [3, 4], [3, 5], [3, 6], [3, 7], [3, 8], [3, 9], [4, 5], [4, 6], [4, 7], [4, 9], [5, 6],
            [5, 7], [5, 8], [6, 7], [6, 8], [6, 9], [7, 8], [7, 9], [8, 9],
          ]
  attack: [none, mean_flip, isolation, mean_noise]
  defense: [fedavg, median, bridge, {name: self_centered_clipping, radius: 0.3}, ios]
exclude:
  - {case: attacked, attack: none}
  - {case: absent, attack: [mean_flip, isolation, mean_noise]}
