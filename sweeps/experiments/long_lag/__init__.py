"""The three long-lag tasks as one experiment, so that one sweep can compare cells on all."""
