"""The ONNX ops that add up many terms, whose rounding depends on the order and on the type of the accumulator."""

REDUCING = {
    *("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"),
    *("GlobalAveragePool", "GlobalLpPool", "AveragePool", "LpPool"),
}
"""Each result is a sum of the operand's size over the result's."""

ALONG_AN_AXIS = {"MatMul": -1, "Gemm": -1, "Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "CumSum": -1}
"""Each sums along one axis of its first operand, by default this one."""

NORMALIZING = {"LayerNormalization": -1, "RMSNormalization": -1, "InstanceNormalization": 2, "GroupNormalization": 2}
"""Each sums over all axes of its first operand from one on, by default this one."""

SUMMING = {*REDUCING, *ALONG_AN_AXIS, *NORMALIZING, "Conv", "ConvTranspose", "Einsum", "MeanVarianceNormalization"}
