"""All that touches Ray's actors, on this machine or on a cluster."""
