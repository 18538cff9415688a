"""Has every schedule verified as it is made, with its kernels. Users' compiles skip that."""

from functools import cache

from graphcore.compilers.schedule.schedule import Schedule
from graphcore.compilers.schedule.verifier import verify_schedule


@cache
def install():
    unverified = Schedule.__init__

    def verified(schedule, *arguments, **keywords):
        unverified(schedule, *arguments, **keywords)
        verify_schedule(schedule)

    Schedule.__init__ = verified
