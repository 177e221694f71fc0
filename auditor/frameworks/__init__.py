"""What the calls of torch and the training frameworks do, by version."""
