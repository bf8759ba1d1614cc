"""The shapes that are measured here and tested in tests/ops. They are those of MegEngine's ROCm tests."""

# Each expression, with the operands that have the output's shape, and those that have the second shape.
EXPRESSIONS = {
    "a + b": ("a", "b"),
    "maximum(a + b, 0)": ("a", "b"),
    "a * b + c": ("a", "bc"),
    "a * b + c * d": ("ac", "bd"),
}
SHAPES = [
    ((64, 256, 64, 64), (64, 256, 64, 64)),
    ((511, 509, 23, 23), (1, 509, 1, 1)),
    ((11583, 11587), (1, 11587)),
    ((1, 11583, 11587), (1, 11583, 1)),
    ((32, 128, 56, 56), (32, 128, 56, 56)),
    ((32, 128, 56, 56), (1, 128, 1, 1)),
    ((10000, 10000), (10000, 10000)),
]
TENSOR_SETS = [
    [(1,)],
    [(129,), (21,)],
    [(15,), (21,), (34,)],
    [(1, 2), (3, 5), (5, 8), (7, 11), (9, 14)],
    [(1, 2), (3, 5), (1,), (3, 3, 3, 4), (71,), (9, 14), (111, 111, 111), (128, 128, 128)],
]


def operand_shapes(expression, first, second):
    whole, other = EXPRESSIONS[expression]
    return dict.fromkeys(whole, first) | dict.fromkeys(other, second)
