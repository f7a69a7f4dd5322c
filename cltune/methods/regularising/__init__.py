"""Methods that hold the network near its earlier self."""
