"""The paper's table and figures, and what goes past them."""
