"""The run lock, the journal, and the steps that make each move crash-safe."""
