"""Hand-set aggregation, for jobs without enough train claims to fit a classifier. The main task never imports it."""
