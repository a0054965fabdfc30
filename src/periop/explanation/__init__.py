"""Attribution of models' predictions to their inputs."""
