"""The steps of a diagnosis: read the question, describe the run, judge blocks, form hypotheses and draw."""
