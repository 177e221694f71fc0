"""What the interpreter computes with: conditions, values, choices and graphs."""
