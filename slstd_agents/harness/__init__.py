"""Whole jobs, each from its input to a folder of results. The command line calls these.

The jobs are `training`, `fitting`, `studies` and `balancing`, which learn, and `playing`, `video`
and `picture`, which show an agent. They share the rest:

- what a user names: `assignments`, `catalogue`, `tasks`, `user_code` and `peers`;
- what a job leaves: `folders`, `saved_agents`, `tables` and `figures`;
- where it runs: `parallel`.
"""
