"""Reading, decoding, caching and writing files."""
