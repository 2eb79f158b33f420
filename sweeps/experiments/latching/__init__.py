"""The information latching problem of Glüge et al. 2012."""
