from jaxvec.wrappers.time_limit import TimeLimit
