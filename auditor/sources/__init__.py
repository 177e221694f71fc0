"""Files in, our own representation out."""
