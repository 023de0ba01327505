"""The label loader of training and evaluation. `formats.FORMATS` lists the label formats."""
