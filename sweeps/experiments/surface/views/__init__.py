"""Pictures of error surfaces, and the paper's claims about them."""
