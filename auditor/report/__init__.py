"""One module per output format. Each is a pure function of an audit."""
