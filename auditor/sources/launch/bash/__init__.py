"""Works out which commands a shell script would run, and with which words. Nothing is executed."""
