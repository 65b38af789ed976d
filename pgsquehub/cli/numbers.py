"""Numbers as flags take them."""

import math
from typing import Any

import click


class Between(click.FloatRange):
    """`FloatRange` lets NaN through, since that compares as neither too low nor too high."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number
