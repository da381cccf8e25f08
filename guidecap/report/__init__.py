"""Results made visible: the HTML report, and the attention picture of one caption."""
