"""The seven stages. Each module has `run(batch, store)`, which fills in the batch's section of the same name."""
