"""Messages, commitments, proofs, draws and evidence. Pure: time and randomness are arguments."""
