"""Methods that attribute a fitted model's predictions to its inputs."""
