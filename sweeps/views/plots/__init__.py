"""The plots that suit any sweep."""
