"""The operations that move, pack or destroy sessions."""
