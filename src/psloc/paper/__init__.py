"""`reproduce`: the KAPAE paper."""
