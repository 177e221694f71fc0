"""What a job did: its events in order, and the evidence that is built from them."""
