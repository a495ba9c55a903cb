"""One cell's federated training, round by round. No Ray, no MLflow. Start at round.py."""
