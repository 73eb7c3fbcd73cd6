"""ONNX models whose failing op is inside a subgraph or a function."""

INSIDE = {
    "If": """g (float[11] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] u) { f = Floor(x) u = Unique(f) },
                   else_branch = e () => (float[N] v) { v = Neg(x) }> }""",
    "Loop": """g (float[1,2,9,9] x, int64 n, bool c) => (float[1,2,9,9] y) {
        y = Loop(n, c, x) <body = b (int64 i, bool go, float[1,2,9,9] v) => (bool on, float[1,2,9,9] w) {
            on = Identity(go)
            sizes = Constant<value = int64[4] {1,2,9,9}>()
            r = Relu(v)
            w = Resize<mode = "linear", antialias = 1>(r, , , sizes) }> }""",
    "function": """g (float[11] x) => (float[N] y) { n = Neg(x) y = local.f(n) }
        <domain: "local", opset_import: ["": 20]> f (a) => (b) { t = Floor(a) b = Unique(t) }""",
}
