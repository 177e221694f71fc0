"""The questions that rules ask of a timeline. None imports the interpreter."""
