"""Which line is at fault: the slice, the contrast between passing and failing runs, and experiments."""
