"""The remainder that takes the divisor's sign, from the one that takes the dividend's."""

import onnx_ir as ir

from triage.rewrites.sites import Declined, Site


def from_fmod(at: Site) -> ir.Value:
    op, divisor = at.op, at.operand(1)
    if at.attribute("fmod", 0):
        raise Declined
    rest = op.Mod(at.operand(0), divisor, fmod=1)
    has_the_other_sign = op.Less(op.Mul(op.Sign(rest), op.Sign(divisor)), 0)
    result: ir.Value = op.Add(rest, op.Mul(divisor, op.Cast(has_the_other_sign, to=at.dtype(1))))
    return result
