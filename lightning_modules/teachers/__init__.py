"""Teachers from outside: trained models that a student learns from, and what it matches of them."""
