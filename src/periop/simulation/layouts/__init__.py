"""Writers of simulated records, one for each export layout."""
