"""Load for a registry on loopback."""
