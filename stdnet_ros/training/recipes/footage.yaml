# The defaults for a recipe that lists `footage`: a one-class aircraft detector, on composites.
start: scratch
composite_share: 1
mined_share: 0.25
single_class: flying
sky_logit_prior: 2.3
turns: 0.2
val_share: 0
