"""Tables. Chosen with scripts/studies/tables.py."""

LEAST_SQUARES = {"epsilon": 0.02}
Q_LEARNING = {"epsilon": 0.05, "learning_rate": 1.0, "rate_delay": 50.0}

# What is assumed without data is set anew once the steps have grown by this share and this number.
REVIEW_GROWTH, REVIEW_STEPS = 0.25, 10
BACKUPS_PER_STEP = 150  # for each of the two sets of values
# Optimistic visits that each pair is given where outcomes are random, and where they never are.
PSEUDO_COUNT, LEAST_PSEUDO_COUNT = 0.2, 0.02
PSEUDO_COUNT_GROWTH = 0.1  # with the root of the real visits

# Standard errors by which an action must beat a logged law's: see scripts/studies/safe_discrete.py.
MARGIN_ERRORS = 1.0

# A pair whose prize was cut down is retried so often, and so many times for each visit that it has
# had. These are round numbers, at which a prize with a chance of 1 % is next to sure to recur.
RETRIES, RETRIES_PER_VISIT = 500.0, 4.0

# The test for a changed task, in standard deviations of a pair's target: the most that one visit
# adds, what each visit takes off, and the sum at which the pair's earlier visits are dropped.
# These are set by how seldom chance should reach the limit, and not by a study.
LARGEST_SURPRISE, DRIFT_ALLOWANCE, DRIFT_LIMIT = 2.0, 0.5, 24.0
