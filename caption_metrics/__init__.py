"""Caption scores and their significance. Imports none of the other packages."""
