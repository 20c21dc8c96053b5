"""Lists and searches cold and live sessions."""
