"""Where features come from: extractors, and files made elsewhere."""
