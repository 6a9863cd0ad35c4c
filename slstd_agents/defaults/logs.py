"""Improving on a logged controller, and `assess`.

Chosen on the tuning plants of scripts/studies/safe_logs.py, on seeds under 100.
"""

from slstd_agents.defaults.planner import FitStyle, WorldStyle

CONTROLLED = 0.02  # the share of the actions' variance that the state explains, in its log
MODELLED_ROWS, STRETCHES = 40_000, 40  # a larger log is modelled from so many stretches of it
SLOW_LEVEL = 0.1  # a sensor is a level if its changes have under this share of its variance
NEEDED = 1.03  # times the robust error, that leaving out the levels must cost for them to stay
NONLINEAR = 0.6  # of a line's error, under which a network's counts as better

DRAWS, BLOCKS = 8, 40  # of the model, by a bootstrap over blocks of neighbouring rows
STARTS, STARTS_PER_DRAW, LOGGED_STARTS = 128, 16, 1024  # of imagined episodes
HORIZONS, MOST_STEPS = 3, 600  # their length, in units of 1 / (1 − γ), and in all

# How far a policy's actions are from the logged law, in deviations of the log's own noise. Past
# the first, the model is not believed to show a gain, and past the second, to show anything.
SUPPORTED, UNSEEN = 15.0, 100.0
STRAYING = 0.03  # the discounted share of steps outside the logged states that counts likewise
LEAST_NOISE = 2e-3  # of an actuator's deviation: so small a departure needs no evidence

# On the squared distance from the logged law, in the usual shortfall of a reward per variance.
PENALTIES = (0.0, 0.003, 0.02, 0.1, 0.5, 3.0, 20.0)
FORGONE = 0.03  # of the best gain, which is given up for a law nearer to the logged one
SURE = 2.5  # standard errors by which a gain must pass 0
LEAST_GAIN = 0.02  # of the logged controller's shortfall in return
MISFIT = 0.08  # of a gain: the standard error for what no resampling shows
GENTLE_NOISE = 0.15  # of the logged actions' deviation: the least that `act` then explores by
PILE = 3  # rows at an end of an action's range, which show it to be a limit
FEWEST_ROWS, TABLE_DRAWS = 100, 200
LINEAR_REACH = 1.0  # ranges beyond the logged states, to which a linear model is believed
EXPERIMENT = 4.0  # times that, which is suggested if the log shows too little
CURVED = 0.05  # the relative error under which a line is good enough
LINEAR = WorldStyle(FitStyle(0.0, ((1e6, 1e6),)), FitStyle(0.0, ((1e6, 1e6), (1e-10, 1e6))))
INSTRUMENT_AGE = 3  # steps, after which a state is taken to hold none of the present noise
WEAK_INSTRUMENT = 0.02  # the share of an input's variance that an instrument must foresee
TABLE_TAIL = 0.03  # of the draws on each side. With 0.05, 84 % of the intervals held the truth
PERSISTENT = 0.6  # the correlation of neighbouring errors that shows a hidden state
