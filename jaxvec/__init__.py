from jaxvec.core import *
from jaxvec.registry import *
