"""Tables that lie on different ranks, and the exchange of lookups between the ranks."""
