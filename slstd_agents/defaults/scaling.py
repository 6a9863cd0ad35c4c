"""Scaling observations and rewards. See the changed tasks of scripts/studies/one_pass.py."""

FARTHEST_INPUT = 10.0  # spreads from the mean, at which a standardised input is cut off
WIDEST_RANGE = 10.0  # the most spreads that a sensor's range may span
EVEN_CENTER_SPREAD = 1.1  # of evenly spread kernel centres, over the data's
THINNEST_CLOUD = 0.02  # the least variance that such centres keep along any direction

# Stray readings. These are round numbers, chosen so that clean data has next to none.
STRAY_RANGES = 3.0  # a stray lies this many of the sensor's ranges outside its range
WILD_RANGES = 30.0  # and from here on, a model that does not cut its inputs off may skip the row
COMMON_STRAYS, FEW_STRAYS = 0.05, 4  # they count when over this share, and over this number
EARLY_STRAYS = 10  # for each of so many, that number of further readings must confirm a range
LASTING_SHIFT = 2_000  # strays in a row, after which they are the usual readings
# Such far readings are real after this many events whose sizes are within this factor of the first.
# Bursts and forgiving go by GLITCH_STEPS and FORGIVING_STEPS, as for rewards.
REAL_EVENTS, LIKE_SIZES = 8, 2.0
REAL_REACH = 10.0  # a size that is real vouches for readings up to this many times as far out

# A reward counts as at most this many times the usual largest. One that ends an episode stands for
# a whole future, so it may be a horizon's worth of the running ones.
WILD_REWARD, WILD_ENDING = 20.0, 100.0
# Each wild reward is 1 of evidence that its like is real, and up to so much more for a coincidence.
PROOF, MOST_SURPRISE = 8.0, 3.5
GLITCH_STEPS, LASTING_EVIDENCE = 10, 0.4  # one that follows so soon may be the same glitch
FORGIVING_STEPS = 5_000  # in which 1 of evidence is forgotten
NEIGHBOURS = 3  # the most similar transitions, of which one must share a wild reward

# After the warm-up, each step learns this many rows until none is held. A model of p parameters
# that is small enough learns WORK / p² rows, which take well under a millisecond.
CATCH_UP_ROWS, CATCH_UP_WORK = 3, 250_000

# Sensors of pure noise.
NOISE_ROWS, NOISE_ROWS_EACH = 200, 25  # needed to judge: in all, and for an action or three inputs
FRESH_ERRORS = 4.0  # a fresh sensor's autocorrelation is within this many standard errors of 0
# The chance that noise is taken to have an effect: in the warm-up, and at each later test, when
# that would cost what has been learned.
FIRST_NOISE_LEVEL, LATER_NOISE_LEVEL = 0.01, 1e-7
NOISE_EVIDENCE_KEPT = 0.99  # from one test to the next, so that rare effects add up
NOISE_WEIGHT = 0.03  # of such a sensor in the model

CAUTIOUS_AVERAGE = 0.5  # the share of all steps that is averaged in a log that made values run away
