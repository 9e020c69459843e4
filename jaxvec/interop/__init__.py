"""To and from other libraries, each imported only when its function is called."""
