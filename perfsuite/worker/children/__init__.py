"""The files that Python finds first in the processes that a case starts."""
