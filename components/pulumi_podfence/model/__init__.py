"""Intent and facts as plain values, with the arithmetic on addresses, ports and names. No I/O."""
