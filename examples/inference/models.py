"""Five small models. Like many real files, some are loose about ONNX's rules."""

import onnx.parser

# The condition input is left out of the first loop, and the body's condition is heeded all the same.
_LOOP_BODY = """body = step (int64{0} i, bool{0} go, float{0} old)
    => (bool{0} more, float{0} new, float{0} sum, float{0} twice) {{
    sum = Add(a, old)
    new = Sub(a, old)
    more = Greater(sum, new)
    twice = Add(new, new)
}}"""
_TEXTS = {
    "conv_relu_maxpool": """(float[1,3,32,32] "0", float[1,3,5,5] "1", float[1] "2") => (float[1,1,14,14] "5") {
        "3" = Conv <dilations = [1, 1], pads = [0, 0, 0, 0], strides = [1, 1]> ("0", "1", "2")
        "4" = Relu("3")
        "5" = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 0, 0], strides = [2, 2]> ("4")
    }""",
    "conv_dynamic_batch": """(float[?,3,5,5] "0", float[1,3,3,3] "1") => (float[?,1,3,3] "2") {
        "2" = Conv("0", "1")
    }""",
    # The node takes one output of its branches' two, and declares it a scalar.
    "if_else": """(bool cond, float[2,3] x, float[3,3] y) => (float chosen)
        <float[2,3] rising = {1,2,3,4,5,6}, float[3,3] falling = {8,7,6,5,4,3,2,1,0}> {
        chosen = If(cond) <
            then_branch = yes () => (float[2,3] sum, float[3,3] fixed_y) {
                sum = Add(x, rising)
                fixed_y = Constant <value = float[3,3] {8,7,6,5,4,3,2,1,0}> ()
            },
            else_branch = no () => (float[2,3] fixed_x, float[3,3] product) {
                product = Mul(y, falling)
                fixed_x = Constant <value = float[2,3] {1,2,3,4,5,6}> ()
            }>
    }""",
    # Both loops declare a wrong shape for their scan output, and leave another unused.
    "loop_default": f"""(float a, float b) => (float last, float[2,1] doubled) {{
        last, sums, doubled = Loop("", "", b) <{_LOOP_BODY.format("")}>
    }}""",
    "loop_own_count": f"""(bool[1] keep_going_cond, float[1] a, float[1] b) => (float[1] last, float[2,1] doubled)
        <int64[1] count = {{15}}> {{
        last, sums, doubled = Loop(count, keep_going_cond, b) <{_LOOP_BODY.format("[1]")}>
    }}""",
}
NAMES = tuple(_TEXTS)


def from_text(text):
    """A model from the inputs, outputs and nodes of its graph, in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]> model {text}')


def make(name):
    return from_text(_TEXTS[name])
