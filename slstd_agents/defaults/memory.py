"""Choosing a memory from data. See scripts/studies/memory.py."""

LAGS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 24, 28, 32)  # the candidates
SAMPLE_ROWS, SAMPLE_TARGETS = 6_000, 12  # of a larger log, and of its columns
BLOCKS, HELD_OUT = 24, 3  # a log is cut into so many blocks, and every third is held out
LAG_FEATURES, SMOOTH_FEATURES = 400, 300  # at most, of the past and of the present
ROWS_PER_FEATURE = 6
ROBUST_ROUNDS, OUTLIER = 4, 3.0  # residuals count up to this many times their median size
NEGLIGIBLE = 0.05  # an error under this share of its target's deviation is as good as none
# The shares by which the typical error must fall: to have any memory, beyond so many standard
# errors, and for each doubling of its steps.
FIRST_GAIN, STANDARD_ERRORS, DOUBLING_GAIN = 0.1, 2.0, 0.06
FEWEST_ROWS, FEW_VALUES = 100, 8  # from which to choose, and of a target that counts as discrete
SMOOTH = 0.5  # an actuator's moves are under this share of its deviation, if it moves smoothly

MOST_DROPPED = 0.1  # the share of a log that may be dropped because its history is unknown

FIRST_CHOICE = 500  # online, "auto" chooses after so many steps, and at each doubling
STORE_ROWS, STORE_BYTES = 32_000, 64_000_000  # until its store is full
