# The defence stops a crude attack, and falls to the attack that searches.
name: holed-defense
rounds: 15
data: digits
clients: {count: 20, attackers: 4}
defense: holed_defense.py:ZScore
grid:
  attack: [none, model_flip, auto]
